"""What `tune` is asked for, and what it gives back."""

from dataclasses import dataclass
from numbers import Real
from typing import Generic, TypeVar

from gspen.errors import InputError
from gspen.tables import table

PipelineT = TypeVar("PipelineT")


@dataclass(frozen=True)
class Goal:
    """The arguments of `tune`. What is None stays as it is."""

    metric: str | None = None
    precision: float | None = None
    rules: object = None  # a list or a file, as the estimator takes them

    def __post_init__(self) -> None:
        if self.metric is None and self.precision is None and self.rules is None:
            raise InputError("tuning needs a metric, a precision or rules")
        if self.precision is None:
            return
        if self.metric is not None:
            raise InputError("tuning aims for a metric or for a precision, but both were given")
        is_number = isinstance(self.precision, Real) and not isinstance(self.precision, bool)
        if not (is_number and 0 < self.precision <= 1):
            raise InputError(
                f"precision must be a number above 0 and at most 1, such as 0.9; "
                f"got {self.precision!r}"
            )


@dataclass(frozen=True)
class Tuned(Generic[PipelineT]):
    """A tuned copy of a pipeline, with figures on the data that it was tuned on."""

    pipeline: PipelineT
    before: dict[str, float]
    after: dict[str, float]

    def table(self) -> str:
        """Return the table of what was gained and given up."""
        rows = [
            [name, f"{before:.4f}", f"{self.after[name]:.4f}", f"{self.after[name] - before:+.4f}"]
            for name, before in self.before.items()
        ]
        return table(["on the tuning data", "before", "after", "change"], rows, left=1)
