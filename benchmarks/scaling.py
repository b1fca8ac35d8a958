"""Time and memory at ten times the work, and with a second thread. Memory is read from Linux."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import workloads as w
from workloads import in_turns, microseconds, together

from gspen.tables import table

SWEEPS = 30


def _bound(problem: w.Workload) -> Callable[[], Any]:
    return partial(problem.infer, temperature=0, max_iter=SWEEPS, tol=0)


def _cases() -> Any:
    """A name, the usual problem, its larger forms, and how to make a call of one."""
    marginals, best = (lambda p: p.marginals), (lambda p: p.best)
    words = {"batch": w.words(1280), "nodes and edges": w.words(nodes=41)}
    yield "words, marginals", w.words(), words, marginals
    star = {"batch": w.star(1280), "nodes and edges": w.star(nodes=1590)}
    yield "star, best labelling", w.star(), star, best
    yield "star, marginals", w.star(), star, marginals
    sentences = {"batch": w.sentences(320), "length": w.sentences(stretch=10)}
    yield "sentences, loss and backward", w.sentences(), sentences, lambda p: p.gradient
    complete = {"batch": w.complete(1280), "edges": w.complete(nodes=75)}
    yield f"complete, {SWEEPS} sweeps", w.complete(), complete, _bound
    grid = {"batch": w.grid(80), "nodes and edges": w.grid(height=316)}
    yield f"grid, {SWEEPS} sweeps", w.grid(), grid, _bound


def kilobytes(problem: tuple[Any, ...], call: Callable[[], Any]) -> float:
    """The scores, plus how far the call raises the process's resident memory."""

    def status(field: str) -> int:
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, _ = status("VmRSS"), call()
    scores = sum(each.nbytes for each in problem if isinstance(each, torch.Tensor))
    return scores / 1024 + status("VmHWM") - before


def ten_times() -> str:
    rows = []
    for name, usual, larger, call_of in _cases():
        time, *times = together(*map(call_of, [usual, *larger.values()]))
        memory = kilobytes(usual, call_of(usual))
        for (what, problem), longer in zip(larger.items(), times, strict=True):
            more = longer, kilobytes(problem, call_of(problem))
            ratios = f"{more[0] / time:.1f}×", f"{more[1] / memory:.1f}×"
            rows.append([name, what, f"{more[0]:,.0f}", f"{more[1] / 1024:.1f}", *ratios])
    return table(["task", "ten times the", "µs", "MB", "time", "memory"], rows, left=2)


def _with_threads(count: int, call: Callable[[], Any], seconds: float) -> float:
    torch.set_num_threads(count)
    return microseconds(call, seconds)


def two_threads() -> str:
    calls = {
        "words, best labelling": w.words(1024).best,
        "words, marginals": w.words(1024).marginals,
        "sentences, decode": w.sentences(1024).decode,
        "sentences, loss and backward": w.sentences(1024).gradient,
        "star, best labelling": w.star(1024).best,
        "star, marginals": w.star(1024).marginals,
        f"complete, {SWEEPS} sweeps": _bound(w.complete(1024)),
        f"grid, {SWEEPS} sweeps": _bound(w.grid(1024)),
    }
    rows = []
    for name, call in calls.items():
        one, two = in_turns(partial(_with_threads, 1, call), partial(_with_threads, 2, call))
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{one / two:.2f}×"])
    return table(["task, batch 1,024", "one thread, µs", "two threads, µs", "gain"], rows)
