"""The choices that govern inference."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from gspen.counts import Count
from gspen.errors import InputError, check_choice, check_count, check_non_negative
from gspen.oracles import ENTROPIES, ORACLES, Limits
from gspen.oracles.budget import DEFAULT_TIME_LIMIT

SOLVERS = ("auto", "frank-wolfe", "mirror-descent")
SADDLE_POINT = "saddle-point"
GRADIENT_ASCENT = "gradient-ascent"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `infer`. `sweeps` limits the oracle within each of a solver's steps."""

    _SOLVERS: ClassVar[tuple[str, ...]] = SOLVERS

    temperature: float = 1.0
    entropy: str = "tree"
    solver: str = "auto"
    oracle: str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    constraints: tuple[Count, ...] = ()
    time_limit: float = DEFAULT_TIME_LIMIT
    sweeps: int | None = None
    with_gap: bool = True  # False spares the oracle calls that only the reported gap needs.

    def __post_init__(self) -> None:
        check_non_negative("temperature", self.temperature)
        check_choice("entropy", self.entropy, ENTROPIES)
        check_choice("solver", self.solver, self._SOLVERS)
        check_choice("oracle", self.oracle, ORACLES)
        for name in ("max_iter", "sweeps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.tol is not None:
            check_non_negative("tol", self.tol)
        limit = self.time_limit
        is_number = type(limit) is float or (
            isinstance(limit, Real) and not isinstance(limit, bool)
        )
        if not is_number or not limit > 0:
            raise InputError(f"time_limit must be seconds above 0, or math.inf; got {limit!r}")
        if self.constraints and self.oracle == "exact":
            raise InputError(
                "oracle 'exact' takes no constraints; at temperature=0, use oracle='ilp'"
            )
        for name in ("solver", "oracle"):
            if (choice := getattr(self, name)) in ("frank-wolfe", "lp", "ilp") and self.temperature:
                raise InputError(
                    f"{name} {choice!r} needs temperature=0; got temperature={self.temperature}"
                )

    @property
    def takes_one_pass_on_a_forest(self) -> bool:
        """Whether the oracle for a forest is then plain max-product or sum-product."""
        is_plain = self.oracle == "auto" and not self.constraints
        return is_plain and (self.temperature == 0 or self.entropy != "regions")

    def oracle_limits(self, *, with_energy: bool) -> Limits:
        """Return when the oracle stops. With no energy, `max_iter` and `tol` are its limits."""
        if with_energy:
            return Limits(self.sweeps)
        return Limits(self.sweeps or self.max_iter, self.tol)


class StageSettings(Settings):
    """A stage's settings, which also allow the solvers of NLStruct and DVN."""

    _SOLVERS = (*SOLVERS, SADDLE_POINT, GRADIENT_ASCENT)
