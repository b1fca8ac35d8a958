"""A fitted pipeline: preprocessor → scores → model → decoder. It needs no scikit-learn."""

from abc import abstractmethod
from typing import Any, Self, TypedDict

import torch

from gspen.base.params import Params
from gspen.base.tuning import Goal, Tuned
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable
from gspen.tables import table

Record = dict[str, Any]
"""What `gspen predict` writes for an example, as a line of JSON. It has a `confidence`."""


class Comparison(TypedDict, total=False):
    """A stage's validation figures, and how they differ from the first stage's."""

    log_loss: float
    log_loss_half_known: float
    changes: dict[str, list[float]]  # for each figure its change, and a 95% interval


class StageSummary(Comparison):
    """An entry of `history_`: a `StageRecord` and, on stacked scores, a `Comparison`."""

    model: str
    part: str
    score: float
    best_epoch: int
    kept: bool
    losses: list[float]
    scores: list[float]


class Pipeline(Saveable):
    """All that a fit has learned, and all that a model file holds.

    Its methods take X and y as the estimator's do, and a `runtime` for showing progress.

    Attributes:
        params: The parameters that it was trained with.
        metric: The name of the figure that the estimator's `score` gives.
        history: An entry for each stage of training.
    """

    params: Params
    metric: str
    history: list[StageSummary]

    @abstractmethod
    def predict(self, X: object, *, runtime: Runtime | None = None) -> object:
        """Return the predictions, in the task's own form."""

    @abstractmethod
    def predict_records(self, X: object, *, runtime: Runtime | None = None) -> list[Record]:
        """Return the records that `gspen predict` writes."""

    @abstractmethod
    def tune(self, X: object, y: object, goal: Goal, runtime: Runtime) -> Tuned[Self]:
        """Return a copy that turns the same probabilities into other answers."""

    @abstractmethod
    def evaluate(self, X: object, y: object, *, runtime: Runtime | None = None) -> dict[str, float]:
        """Return all of the task's metrics."""

    @abstractmethod
    def explain(self, X: object, *, runtime: Runtime | None = None) -> object:
        """Return the log-odds of the predictions, split among the model's parts."""

    @abstractmethod
    def schema(self) -> object:
        """Return what a file must give for this pipeline to read it."""

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """Where torch computes."""

    @abstractmethod
    def to(self, device: torch.device) -> Self:
        """Move the pipeline to a device, and return it."""

    @property
    def trained_metric(self) -> str:
        """The name of the figure that `history` holds, which `tune` does not change."""
        return self.metric

    def stage_table(self) -> str:
        """Return the table that training prints."""
        headings = ["model", "trained", f"validation {self.trained_metric}", "best epoch", "kept"]
        rows = [
            [
                stage["model"],
                stage["part"],
                f"{abs(stage['score']):.4f}",
                f"{stage['best_epoch']} of {len(stage['scores'])}",
                "yes" if stage["kept"] else "no",
            ]
            for stage in self.history
        ]
        return table(headings, rows, left=2)

    def check(self) -> None:
        check_kind("the parameter encoder", self.params.encoder, str, type(None))
        stages = self.history if isinstance(self.history, list) else [None]
        require(all(isinstance(x, dict) for x in stages), "the history is not a list of stages")
