"""The GSPEN layer on a network of your own: a small CNN finds horses, with a grid over the pixels.

python examples/horses.py DATA/horses/horses32.npz

Of the first 200 pictures, 170 train and 30 choose the epoch. The other 127 test.
"""

import argparse
import copy
import statistics

import numpy as np
import torch
from torch import Tensor, nn

import gspen

SIDE = 32
Pictures = tuple[Tensor, Tensor]  # [B, 3, SIDE, SIDE], and masks [B, SIDE, SIDE]


class Shape(nn.Module):
    """An energy: how much like a horse the whole mask looks, at a quarter of the resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.AvgPool2d(2),
            nn.Conv2d(1, 16, 4, stride=2, padding=1),
            nn.Softplus(),
            nn.Flatten(),
            nn.Linear(16 * 8 * 8, 64),
            nn.Softplus(),
            nn.Linear(64, 1, bias=False),
        )
        nn.init.zeros_(self.layers[-1].weight)  # It starts as a no-op.

    def forward(self, beliefs, scores) -> Tensor:
        horse = beliefs.unary[..., 1].view(-1, 1, SIDE, SIDE)
        return 16 * self.layers(2 * horse - 1)[:, 0]


class Segmenter(nn.Module):
    """A CNN that scores the pixels and their edges, with the GSPEN layer as its head."""

    def __init__(self, *, edges: bool, energy: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, dilation in ((3, 1), (24, 2), (24, 4)):
            convolution = nn.Conv2d(inputs, 24, 3, padding=dilation, dilation=dilation)
            layers += [convolution, nn.BatchNorm2d(24), nn.ReLU()]
        # Per pixel: its score for "horse", and for agreeing with the right and lower pixels.
        self.network = nn.Sequential(*layers, nn.Conv2d(24, 3, 1))
        self.head = gspen.GSPEN(
            gspen.Graph.grid(SIDE, SIDE) if edges else gspen.Graph(SIDE * SIDE),
            energy=Shape() if energy else None,
            loss="marginal",
            max_iter=3 if energy else 20,  # The solver's steps or, with no energy, the sweeps.
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        horse, right, down = self.network(images).unbind(1)
        unary = torch.stack([torch.zeros_like(horse), horse], 3).flatten(1, 2)
        if not self.head.graph.num_edges:
            return unary, None
        agreement = torch.cat([right[:, :, :-1].flatten(1), down[:, :-1].flatten(1)], 1).sigmoid()
        return unary, agreement[..., None, None] * torch.eye(2)

    @torch.no_grad()
    def iou(self, images: Tensor, masks: Tensor) -> float:
        """Return the horse's intersection over union, averaged over the pictures."""
        predicted = self.head(*self.eval()(images)).unary[..., 1] > 0.5
        truth = masks.flatten(1).bool()
        return ((predicted & truth).sum(1) / (predicted | truth).sum(1)).mean().item()


def train(model: Segmenter, training: Pictures, validation: Pictures, epochs: int) -> Segmenter:
    """Return the model as it was after its best epoch."""
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    best_score, best_model = -1.0, model
    for _ in range(epochs):
        for rows in torch.randperm(len(training[0])).split(16):
            shift = torch.randint(-2, 3, (2,)).tolist()
            images, masks = (tensor[rows].roll(shift, (-2, -1)) for tensor in training)
            loss = model.head.loss(*model.train()(images), masks.flatten(1)) / SIDE**2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        if (score := model.iou(*validation)) > best_score:
            best_score, best_model = score, copy.deepcopy(model)
    return best_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    file = np.load(options.path)
    images = torch.from_numpy(file["images"]).permute(0, 3, 1, 2) / 255
    masks = torch.from_numpy(file["masks"])
    training, validation, test = zip(
        images.tensor_split([170, 200]), masks.tensor_split([170, 200]), strict=True
    )
    models = {
        "unary": {"edges": False, "energy": False},
        "struct": {"edges": True, "energy": False},
        "spen": {"edges": False, "energy": True},
        "gspen": {"edges": True, "energy": True},
    }
    for name, parts in models.items():
        scores = []
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            model = train(Segmenter(**parts), training, validation, options.epochs)
            scores.append(100 * model.iou(*test))
        spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
        print(f"{name:<7}IoU {statistics.fmean(scores):.1f}{spread}", flush=True)


if __name__ == "__main__":
    main()
