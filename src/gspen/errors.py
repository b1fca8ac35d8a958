"""The error for bad input, and the checks on settings that every public door shares."""

import inspect
import math
import warnings
from collections.abc import Collection
from numbers import Integral, Real

_REAL = (float, int, Real)  # Asking the abstract class is slow.


class InputError(ValueError):
    """The error for bad data, files or settings. Its message names the place and the cause.

    It is a `ValueError`. The command line prints its message, and exits with 2.

    Examples:
        >>> import gspen
        >>> try:
        ...     gspen.Graph(2, [(0, 2)])
        ... except gspen.InputError as error:
        ...     print(error)
        edge 0, (0, 2), names a node that does not exist; the nodes are 0 to 1
    """


class InputTypeError(InputError, TypeError):
    """Bad input, for which scikit-learn's conventions ask for a `TypeError`."""


class DivergenceError(InputError):
    """Training has made the parameters or the scores too large to go on."""


class WorkerError(RuntimeError):
    """One of several processes that train together cannot reach the others."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise an `InputError` unless the setting `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise InputError(f"{name} must be one of {listed}; got {value!r}")


def check_count(name: str, value: object, least: int = 1) -> None:
    """Raise an `InputError` unless the setting `name` is a whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")


def check_non_negative(name: str, value: object) -> None:
    """Raise an `InputError` unless the setting `name` is a finite number, 0 or more."""
    if isinstance(value, bool) or not isinstance(value, _REAL) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number, at least 0; got {value!r}")


def warn(message: str) -> None:
    """Give a warning, which points at the first line outside gspen."""
    frame = inspect.currentframe()
    level = 1
    inner = ("gspen.", "contextlib")  # A context manager that decorates a function adds a frame.
    while frame is not None and frame.f_globals.get("__name__", "").startswith(inner):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)
