"""The fitted stack: it scales the features, runs the base models and blends their log-odds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gspen.matrices import Floats, Indices, Matrix, unit_rows
from gspen.stacking import calibration, kernel_ridge, linear, network, ridge  # noqa: F401 (kinds)
from gspen.stacking.boosting import BoostedTrees
from gspen.stacking.classes import column_counts, to_logits
from gspen.stacking.folds import BaseModel
from gspen.stacking.fourier import FourierRidge
from gspen.stacking.scaling import LogScaler, StandardScaler
from gspen.stacking.trees import ExtraTrees
from gspen.storage.checks import check_array, check_kind, check_within, require
from gspen.storage.state import Saveable, State


@dataclass(frozen=True)
class Stack(Saveable):
    """`scaler` is None for a user's base, which reads X as it is given."""

    kind = "stack"

    num_classes: Indices  # of each target
    scaler: StandardScaler | LogScaler | None
    base_models: list[BaseModel]
    weights: Floats  # [base models, columns]
    bias: Floats  # [columns]
    idf: Floats | None  # each sparse feature's weight in the embeddings
    curve: Floats | None = None  # for `calibration.bend`

    def predict(self, features: Matrix) -> Floats:
        """Return calibrated logits `[n, columns]`.

        A binary target has its log-odds, and any other the log-probability of each class.
        """
        scaled = features if self.scaler is None else self.scaler.transform(features)
        # One base model's scores are held at a time.
        return self.blend(model.log_odds(scaled) for model in self.base_models)

    def blend(self, log_odds: Iterable[Floats]) -> Floats:
        """Combine the base models' log-odds into logits."""
        blended = calibration.weighted_sum(log_odds, self.weights, self.bias)
        if self.curve is not None:
            calibration.bend(blended, self.curve)
        return to_logits(blended, self.num_classes)

    def embeddings(self, features: Matrix) -> Matrix:
        """Return the unit vectors by which a model of format 1 finds a row's neighbours."""
        assert self.scaler is not None
        return unit_rows(self.scaler.transform(features), self.idf)

    def get_state(self) -> State:
        return {
            "num_classes": self.num_classes,
            "scaler": self.scaler,
            "base_models": self.base_models,
            "weights": self.weights,
            "bias": self.bias,
            "curve": self.curve,
            "idf": self.idf,
        }

    def check(self) -> None:
        check_kind("the stack's scaler", self.scaler, StandardScaler, LogScaler)
        assert self.scaler is not None
        check_array("the targets' classes", self.num_classes, np.int64, None)
        check_within("the targets' classes", self.num_classes, 1, 2**31)
        columns, width = int(column_counts(self.num_classes).sum()), self.scaler.num_outputs
        require(isinstance(self.base_models, list) and self.base_models, "the stack is empty")
        check_array("the blend's weights", self.weights, np.float32, len(self.base_models), columns)
        check_array("the blend's bias", self.bias, np.float32, columns)
        if self.idf is not None:
            check_array("the features' idf", self.idf, np.float32, width)
        if self.curve is not None:
            calibration.check_curve(self.curve)
        for model in self.base_models:
            check_kind("a base model", model, BaseModel)
            require(
                model.shape == (width, columns),
                f"the base model {model.kind} has shape {list(model.shape)}, and should have "
                f"{[width, columns]}",
            )
            is_dense = isinstance(self.scaler, StandardScaler)
            needs_dense = isinstance(model, ExtraTrees | BoostedTrees | FourierRidge)
            require(is_dense or not needs_dense, f"{model.kind} cannot read sparse rows")
