"""Losses: each takes an objective and checked labels `[B, N]`, and gives a number per example."""

from gspen.losses.labels import admit_labels
from gspen.losses.loss import Loss

__all__ = ["Loss", "admit_labels"]
