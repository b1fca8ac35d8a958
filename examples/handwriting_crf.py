"""One training loop, run twice: with a plain CRF, and with `energy=` added.

python examples/handwriting_crf.py DATA/ocr/letters.npz
"""

import argparse
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import gspen

Words = tuple[Tensor, Tensor, Tensor]  # pixels, tags and mask


def read(path: str, test_fold: int) -> tuple[Words, Words]:
    """Return the training words and the test words, padded to one length."""
    file = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    lengths = file["lengths"].tolist()

    def padded(letters: Tensor) -> Tensor:
        return pad_sequence(list(letters.split(lengths)), batch_first=True)

    pixels = padded(file["pixels"].float())
    tags = padded(file["labels"].long())
    mask = padded(torch.ones(sum(lengths), dtype=torch.bool))
    is_test = file["folds"] == test_fold
    training = pixels[~is_test], tags[~is_test], mask[~is_test]
    test = pixels[is_test], tags[is_test], mask[is_test]
    return training, test


def letter_error(crf: gspen.CRF, training: Words, test: Words, epochs: int) -> float:
    """Train a small network with the CRF on top, and return the share of test letters wrong."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Dropout(0.3), nn.Linear(256, 26))
    optimizer = torch.optim.Adam([*network.parameters(), *crf.parameters()])
    batches = math.ceil(len(training[0]) / 64)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=epochs * batches)
    for _ in range(epochs):
        for rows in torch.randperm(len(training[0])).split(64):
            pixels, tags, mask = (tensor[rows] for tensor in training)
            loss = -crf(network(pixels), tags, mask, reduction="mean")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

    pixels, tags, mask = test
    decoded = crf.decode(network.eval()(pixels), mask)
    return np.mean(np.concatenate(decoded) != tags[mask].numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    data = read(options.path, options.fold)

    torch.manual_seed(0)
    plain = gspen.CRF(26, batch_first=True)
    with_energy = gspen.CRF(26, batch_first=True, energy=gspen.energies.Convolutional(26))
    for name, crf in (("plain", plain), ("with an energy", with_energy)):
        print(f"{name}: {letter_error(crf, *data, options.epochs):.2%} of letters wrong")


if __name__ == "__main__":
    main()
