"""The values that classes have, as a state. One that JSON lacks is saved with its type."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import pandas as pd

from gspen.storage.state import UserObject

JSON_TYPES = (str, int, float, bool, type(None))


class _Codec(NamedTuple):
    """Takes a value of one type apart into values of simpler types, and builds it from those."""

    value_type: type
    parts: Callable[[Any], tuple[object, ...]]
    build: Callable[..., object]


def _as_text(value_type: type, parse: Callable[[str], object] | None = None) -> _Codec:
    return _Codec(value_type, lambda value: (str(value),), parse or value_type)


_CODECS = {
    "tuple": _Codec(tuple, tuple, lambda *parts: parts),
    "bytes": _Codec(bytes, lambda value: (value.hex(),), bytes.fromhex),
    "decimal": _as_text(Decimal),
    "fraction": _Codec(Fraction, Fraction.as_integer_ratio, Fraction),
    "uuid": _as_text(UUID),
    "date": _as_text(datetime.date, datetime.date.fromisoformat),
    "time": _as_text(datetime.time, datetime.time.fromisoformat),
    "datetime": _as_text(datetime.datetime, datetime.datetime.fromisoformat),
    "duration": _Codec(
        datetime.timedelta, lambda x: (x.days, x.seconds, x.microseconds), datetime.timedelta
    ),
    "timestamp": _as_text(pd.Timestamp),
    "timedelta": _as_text(pd.Timedelta),
    "period": _Codec(pd.Period, lambda x: (str(x), x.freqstr), pd.Period),
    "interval": _Codec(pd.Interval, lambda x: (x.left, x.right, x.closed), pd.Interval),
}
_NAMES = {codec.value_type: name for name, codec in _CODECS.items()}


def value_state(value: Any) -> object:
    """Return what a state holds for a value. Only a pickle holds one of the user's own type."""
    value = plain(value)
    if type(value) in JSON_TYPES:
        return value
    name = _NAMES.get(type(value))
    if name is None:
        return {"type": None, "value": UserObject(value, f"class value, {value!r:.40}")}
    return {"type": name, "parts": [value_state(part) for part in _CODECS[name].parts(value)]}


def value_from_state(state: Any) -> object:
    """Return the value that `value_state` was given."""
    if not isinstance(state, dict):
        return state
    if state["type"] is None:
        return state["value"]
    return _CODECS[state["type"]].build(*map(value_from_state, state["parts"]))


def plain(value: Any) -> Any:
    """Return a NumPy scalar as Python's or pandas' own, and any other value as it is."""
    if not hasattr(value, "dtype") or not hasattr(value, "item"):
        return value
    return pd.Series([value]).tolist()[0] if value.dtype.kind in "mM" else value.item()
