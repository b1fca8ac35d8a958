"""The time to train on one fold of handwriting, and the cost of one very long sequence.

python benchmarks/sequences.py DATA/ocr/letters.npz
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scaling import kilobytes
from scipy import special
from workloads import together

import gspen
from gspen.experiments.handwriting import read_handwriting
from gspen.tables import table

LENGTHS = 10_000, 100_000


def log_z_by_hand(crf: gspen.CRF, emissions: torch.Tensor) -> float:
    first, last, moves = (each.detach().double().numpy() for each in crf.parameters())
    rows = emissions[:, 0].detach().double().numpy()
    forward = first + rows[0]
    for row in rows[1:]:
        forward = np.logaddexp.reduce(forward[:, None] + moves) + row
    return special.logsumexp(forward + last)


def long_sequences() -> str:
    torch.manual_seed(0)
    crf, rows = gspen.CRF(17), []
    inputs = [torch.randn(length, 1, 17, requires_grad=True) for length in LENGTHS]
    tags = torch.zeros(LENGTHS[-1], 1, dtype=torch.long)
    own = inputs[-1][..., 0].double().sum() + (len(tags) - 1) * crf.transitions[0, 0]
    own = own + crf.start_transitions[0] + crf.end_transitions[0]
    expected = own.item() - log_z_by_hand(crf, inputs[-1])
    np.testing.assert_allclose(crf(inputs[-1], tags).item(), expected, rtol=1e-6)

    energetic = gspen.CRF(17, energy=gspen.energies.Convolutional(17))
    tasks = {
        "decode": crf.decode,
        "loss and backward": lambda emissions: crf(emissions, tags[: len(emissions)]).backward(),
        "marginals": torch.no_grad()(crf.marginals),
        "decode, with a new energy": energetic.decode,
    }
    for name, task in tasks.items():
        calls = [partial(task, emissions) for emissions in inputs]
        times = together(*calls)
        sizes = [kilobytes((each,), call) for each, call in zip(inputs, calls, strict=True)]
        figures = times[1] / 1000, sizes[1] / 1024, times[1] / times[0], sizes[1] / sizes[0]
        rows.append([name, *"{:.0f} {:.0f} {:.1f}× {:.1f}×".format(*figures).split()])
    return table(["100,000 positions", "ms", "MB", "time, over 10,000's", "memory"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    data = read_handwriting(parser.parse_args().path)
    started = time.monotonic()
    tagger = gspen.SequenceTagger(random_state=0).fit(*data.part(data.folds != 0))
    seconds, error = time.monotonic() - started, 1 - tagger.score(*data.part(data.folds == 0))
    print(f"fold 0: {seconds:.0f} s to train, {error:.2%} of letters wrong")
    torch.set_num_threads(1)
    print(long_sequences())


if __name__ == "__main__":
    main()
