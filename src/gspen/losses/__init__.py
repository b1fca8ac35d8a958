"""Losses: each takes an objective and the possible states, and gives a number per example."""

from gspen.losses.labels import check_labels, check_possible, possible_states
from gspen.losses.loss import Loss

__all__ = ["Loss", "check_labels", "check_possible", "possible_states"]
