"""gspen beside its peers, on one thread. It stops if two answers differ.

python benchmarks/speed.py --pgmax PYTHON --bibtex MODEL FILE --data DATA --write

docs/speed.md says how to install the peers.
"""

import argparse
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import limits
import peers
import scaling
import tagging
import texts
import torch
import workloads as w
from workloads import microseconds, together

import gspen
from gspen.tables import table
from gspen.training.examples import RowExamples

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
Row = list[str]


def _row(task: str, peer: str, own: float, theirs: float) -> Row:
    return [task, peer, f"{own:,.0f}", f"{theirs:,.0f}", f"{theirs / own:,.1f}×"]


def _race(task: str, peer: str, own: Callable[[], Any], theirs: Callable[[], Any]) -> Row:
    torch.testing.assert_close(own(), theirs(), atol=1e-4, rtol=1e-3, check_dtype=False)
    return _row(task, peer, *together(own, theirs))


def chains() -> Iterator[Row]:
    words = w.words()
    struct = partial(peers.with_torch_struct, words)
    yield _race("words, best labelling", "torch-struct", words.best, struct(best=True))
    yield _race("words, marginals", "torch-struct", words.marginals, struct(best=False))
    for name, own in (("sentences", w.sentences()), ("unpadded", w.unpadded())):
        peer = peers.with_pytorch_crf(own)
        yield _race(f"{name}, decode", "pytorch-crf", own.decode, peer.decode)
        yield _race(f"{name}, loss and backward", "pytorch-crf", own.gradient, peer.gradient)
    own, tag = peers.with_crfsuite(w.sentences())
    torch.testing.assert_close(own.decode(), [list(map(int, tags)) for tags in tag()])
    yield _row("sentences, decode", "CRFsuite", *together(own.decode, tag))


def relaxations() -> Iterator[Row]:
    for name, problem in (("complete", w.complete()), ("grid", w.grid())):
        highs = peers.with_highs(problem)
        optimum = highs()
        sweeps = next(n for n in count(1) if (problem.bound(n) <= 1.001 * optimum).all())
        task = f"{name}, LP bound to 0.1% ({sweeps} sweeps)"
        yield _race(task, "HiGHS", partial(problem.bound, sweeps), highs)


def against_pgmax(python: str) -> Iterator[tuple[Row, float]]:
    """Its undamped rounds are as few as give the exact answer. The star's marginals come last."""
    for name, problem, rounds in (("words", w.words(), 4), ("star", w.star(), 2)):
        for task, own in (("best labelling", problem.best), ("marginals", problem.marginals)):
            ask = partial(peers.ask_pgmax, python, problem, best=own == problem.best, rounds=rounds)
            before, (theirs, answer) = microseconds(own, 2), ask()
            torch.testing.assert_close(own(), answer, atol=1e-4, rtol=0, check_dtype=False)
            yield (
                _row(f"{name}, {task}", "PGMax", min(before, microseconds(own, 2)), theirs),
                theirs,
            )


@torch.no_grad()
def predictions(model: Path, data: Path, unit: float) -> str:
    network = gspen.load(model).pipeline_.model
    examples = RowExamples.unlabelled(gspen.read(data).X, network.graph.num_nodes)
    scores = network.batch_scores(examples.batch(examples.batch_indices(128)[0]))
    own = w.Workload(scores.graph, scores.unary, scores.pairwise)
    rows = []
    for name, problem in (("the model's own", own), ("normal", w.star())):
        call = partial(problem.infer, energy=network.energy, temperature=0.1)
        result, time = call(), microseconds(lambda call=call: call().labels, 3)
        gap = (result.gap / result.value.abs().clamp_min(1)).max()
        steps = f"{result.iterations.max()}"
        rows.append([name, steps, f"{gap:.0e}", f"{time:,.0f}", f"{time / unit:.1f}"])
    return table(["scores", "most steps", "largest relative gap", "µs", "PGMax calls"], rows)


def whole_jobs(data: Path) -> str:
    fit, predict = texts.compare(data)
    (tagger,) = tagging.measure(data, ["conll2003"])
    text_scores = fit.f1, fit.peer_f1
    jobs = [
        ("GoEmotions, training", "linear SVMs", (fit.seconds, fit.peer_seconds), text_scores),
        (
            "GoEmotions, one text",
            "linear SVMs",
            (predict.seconds, predict.peer_seconds),
            text_scores,
        ),
        ("CoNLL-2003, training", "CRFsuite", tagger.training_seconds, tagger.scores),
        ("CoNLL-2003, the test set", "CRFsuite", tagger.tagging_seconds, tagger.scores),
    ]
    rows = [
        [
            job,
            peer,
            *(f"{1e3 * each:,.{2 if each < 0.01 else 0}f}" for each in seconds),
            f"{seconds[1] / seconds[0]:.2f}×",
            " / ".join(f"{100 * score:.1f}" for score in scores),
        ]
        for job, peer, seconds, scores in jobs
    ]
    headings = ["job", "peer", "gspen, ms", "peer, ms", "ratio", "F1, gspen / peer"]
    return table(headings, rows, left=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pgmax", metavar="PYTHON", help="of an environment that has PGMax")
    parser.add_argument("--bibtex", nargs=2, type=Path, help="a paper-bibtex model, and its data")
    parser.add_argument("--data", type=Path, help="holds goemotions and conll2003, for whole jobs")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/speed.md")
    options = parser.parse_args()
    if (options.write and not options.bibtex) or (options.bibtex and not options.pgmax):
        parser.error("--write needs --bibtex, which needs --pgmax")

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # The peers inherit this.
    torch.set_num_threads(1)
    pgmax = list(against_pgmax(options.pgmax)) if options.pgmax else []
    rows = sorted([*chains(), *(row for row, _ in pgmax)], reverse=True) + list(relaxations())
    tables = {"peers": table(["task", "peer", "gspen, µs", "peer, µs", "ratio"], rows, left=2)}
    if options.bibtex:
        tables["predictions"] = predictions(*options.bibtex, unit=pgmax[-1][1])
    tables |= {"floors": limits.floors(), "ten times": scaling.ten_times()}
    if options.data:
        tables["whole jobs"] = whole_jobs(options.data)
    os.sched_setaffinity(0, cores)
    tables["two threads"] = scaling.two_threads()

    print("\n\n".join(tables.values()))
    if options.write:
        page = PAGE.read_text()
        for name, text in tables.items():
            page = re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", rf"\g<1>{text}\n", page)
        PAGE.write_text(page)


if __name__ == "__main__":
    main()
