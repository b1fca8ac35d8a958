"""What the estimators share: a thin wrapper around a pipeline, with scikit-learn's conventions."""

import os
import sys
from dataclasses import fields
from typing import Generic, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gspen.base.params import Params
from gspen.base.pipeline import Pipeline, Record, StageSummary
from gspen.errors import InputError, warn
from gspen.runtime import Runtime, check_device
from gspen.storage.container import FORMAT_VERSION
from gspen.storage.migration.pickles import upgrade_pickle
from gspen.storage.model_file import write_file
from gspen.storage.state import Saveable, State, UserObject, from_tree, to_tree

PipelineT = TypeVar("PipelineT", bound=Pipeline)
ParamsT = TypeVar("ParamsT", bound=Params)


class Estimator(BaseEstimator, Generic[PipelineT]):
    """A subclass keeps its parameters as attributes, and its `fit` sets `pipeline_`."""

    device: str
    verbose: bool
    pipeline_: PipelineT

    def predict_records(self, X: object) -> list[Record]:
        """Predict, in one pass, the dicts that `gspen predict` writes.

        Args:
            X: Examples like those of training.

        Returns:
            A dict for each. Its `confidence` is the probability that its whole answer is right.
        """
        return self._fitted.predict_records(X, runtime=self._prediction_runtime())

    def evaluate(self, X: object, y: object) -> dict[str, float]:
        """Measure all of the task's metrics.

        Args:
            X: Examples like those of training.
            y: Their labels, as in `fit`. Unknown ones are skipped.

        Returns:
            The dict that `gspen evaluate --json` writes.
        """
        return self._fitted.evaluate(X, y, runtime=self._prediction_runtime())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, atomically. `gspen.load` reads it.

        Args:
            path: Where to write.

        Raises:
            InputError: If the model holds code of your own. Pickle the estimator instead.
        """
        write_file(path, self._fitted)

    @property
    def history_(self) -> list[StageSummary]:
        """A dict for each stage of training, with its validation `score` and its curves."""
        return self._fitted.history

    def __sklearn_is_fitted__(self) -> bool:
        return "pipeline_" in vars(self)

    def __getstate__(self) -> State:
        """Pickle the state that a model file holds, with slots for the user's own objects."""
        attributes = {
            name: value if isinstance(value, Saveable) else UserObject(value, name)
            for name, value in vars(self).items()
        }
        device = str(self.pipeline_.device) if self.__sklearn_is_fitted__() else "cpu"
        return {"format_version": FORMAT_VERSION, "device": device, "tree": to_tree(attributes)}

    def __setstate__(self, state: State) -> None:
        if "format_version" not in state:
            state = upgrade_pickle(state)
        if state["format_version"] > FORMAT_VERSION:
            raise InputError("a newer release pickled this estimator; upgrade gspen")
        self.__dict__.update(from_tree(state["tree"], check=False))
        if self.__sklearn_is_fitted__():
            try:
                device = check_device(state["device"])
            except InputError:
                warn(f"this estimator was on {state['device']}, which is absent; it is on the CPU")
            else:
                self.pipeline_.to(device)

    @property
    def _fitted(self) -> PipelineT:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.pipeline_

    def _params(self, kind: type[ParamsT]) -> ParamsT:
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    def _training_runtime(self) -> Runtime:
        return Runtime(check_device(self.device), bool(self.verbose))

    def _prediction_runtime(self) -> Runtime:
        return Runtime(verbose=bool(self.verbose))

    def _set_pipeline(self, pipeline: PipelineT) -> Self:
        self.pipeline_ = pipeline
        if self.verbose:
            print(pipeline.stage_table(), file=sys.stderr)
        return self
