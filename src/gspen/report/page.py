"""The sections that a task computes, and the page that is made of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gspen.drawing import NEGATIVE, POSITIVE
from gspen.markup import render
from gspen.matrices import Indices
from gspen.report.convergence import measure_convergence
from gspen.report.performance import Calibration, LabelScores, Stages
from gspen.report.structure import Edges, EnergyTies
from gspen.report.trade_offs import TradeOffs
from gspen.training.examples import Batch
from gspen.training.model import StructuredModel


class Changes(NamedTuple):
    """Where the whole model's answer differs from that of its node scores alone."""

    num_corrected: int
    num_spoiled: int
    parts: list[str]
    largest: Sequence[object]  # in the form that the task's template reads


class Report(ABC):
    """A task's report: a method computes each section.

    Attributes:
        template: The task's own template, which is given this object as `report`.
        model: The pipeline's model.
        sample: A batch of the examples, on which the model is probed.
    """

    template: ClassVar[str]
    model: StructuredModel[Any]
    sample: Batch[Any]

    def html(self, title: str) -> str:
        """Compute every section, and return the page."""
        # NLStruct's energy reads scores times beliefs, so it has no ties of its own.
        has_ties = self.model.energy is not None and self.model.name != "nlstruct"
        return render(
            self.template,
            report=self,
            title=title,
            colours={"positive": POSITIVE, "negative": NEGATIVE},
            metrics=self.metrics(),
            stages=self.stages(),
            label_scores=self.label_scores(),
            trade_offs=self.trade_offs(),
            calibration=self.calibration(),
            mistakes=self.mistakes(),
            edges=self.edges(),
            ties=self.energy_ties() if has_ties else None,
            changes=self.changes(),
            convergence=measure_convergence(self.model, self.sample),
        )

    @abstractmethod
    def metrics(self) -> Mapping[str, float]:
        """Return the figures that `gspen evaluate` prints."""

    @abstractmethod
    def stages(self) -> Stages:
        """Return the score as each part of the model is switched on."""

    @abstractmethod
    def label_scores(self) -> LabelScores:
        """Return each label's precision, recall and F1."""

    @abstractmethod
    def trade_offs(self) -> TradeOffs:
        """Return what a threshold on the labels, or on the whole answers, would change."""

    @abstractmethod
    def calibration(self) -> Calibration | None:
        """Return how often the probabilities come true, or None if there are none."""

    @abstractmethod
    def mistakes(self) -> Sequence[object]:
        """Return the worst mistakes, in the form that the task's template reads."""

    @abstractmethod
    def edges(self) -> Edges | None:
        """Return the strongest edges, or None if the model has learned none."""

    @abstractmethod
    def energy_ties(self) -> EnergyTies:
        """Return what the energy holds together and keeps apart. The model has an energy."""

    @abstractmethod
    def changes(self) -> Changes:
        """Return where the structure changed the answer."""


def evenly_spaced(count: int, size: int) -> Indices:
    """Return at most `size` indices, spread evenly over `range(count)`."""
    return np.unique(np.linspace(0, count - 1, size).astype(np.int64))
