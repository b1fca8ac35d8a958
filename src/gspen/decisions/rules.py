"""Hard rules between labels: "a implies b", and "a excludes b".

No rule turns a label on because another is off. So the smallest legal set that holds some labels
is just what they imply, and a set can be made legal if each pair in it can.
"""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from gspen.errors import InputError
from gspen.regions import UNKNOWN

_KINDS = ("implies", "excludes")
_FORM = 'a rule is ("implies", a, b) or ("excludes", a, b)'
_BLOCK = 2**21  # Entries gathered at once.
_RULES_SHOWN = 8


class _Relation:
    """Which labels each label is related to."""

    def __init__(self, matrix: Any) -> None:
        matrix = sparse.csr_array(matrix)
        self.owners = np.flatnonzero(np.diff(matrix.indptr))
        self.starts = matrix.indptr[self.owners].astype(np.intp)
        self.members = matrix.indices.astype(np.intp)

    def largest(self, values: NDArray[Any]) -> NDArray[Any]:
        """The largest value among each label's relatives, or 0 if it has none, `[n, L]`."""
        return self._fold(np.maximum, values, np.zeros_like(values))

    def raised(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._fold(np.maximum, values, values.copy())

    def lowered(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._fold(np.minimum, values, values.copy())

    def _fold(self, pick: np.ufunc, values: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
        if len(self.members):
            size = max(1, _BLOCK // len(self.members))
            for start in range(0, len(values), size):
                rows = slice(start, start + size)
                picked = pick.reduceat(values[rows].take(self.members, 1), self.starts, axis=1)
                out[rows, self.owners] = pick(picked, out[rows].take(self.owners, 1))
        return out


class Rules:
    """Rules between labels, which are given by name or by column number.

    Attributes:
        listed: `[kind, a, b]` for each distinct rule, with column numbers.
    """

    def __init__(self, listed: Iterable[Any], label_names: Sequence[str]) -> None:
        if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
            raise InputError(f"rules must be a list, in which {_FORM}; got {listed!r}")
        self._names = list(map(str, label_names))
        columns = {name: column for column, name in enumerate(self._names)}
        rules = dict.fromkeys(_resolve(rule, columns, len(self._names)) for rule in listed)
        self.listed: list[list[Any]] = [list(rule) for rule in rules]
        if not self:
            return
        self._implies, excludes = (_adjacency(rules, kind, len(self._names)) for kind in _KINDS)
        self._excludes = excludes + excludes.T
        reach = _transitive_closure(self._implies)
        self._consequences, self._causes = _Relation(reach), _Relation(reach.T)
        self._excluded = _Relation(self._excludes)
        self._check_every_label_is_allowed(reach)

    def __bool__(self) -> bool:
        return bool(self.listed)

    def count_broken(self, labels: NDArray[np.int8]) -> int:
        """How many rows have known labels that no legal set agrees with."""
        if not self:
            return 0
        on, off = self._forced(labels)
        return int((on & off).any(1).sum())

    def close(self, known: NDArray[np.integer]) -> NDArray[np.integer]:
        """`known` `[n, L]`, with every label that the rules then decide."""
        if not self:
            return known
        on, off = self._forced(known)
        if (broken := (on & off).any(1)).any():
            row = int(broken.argmax())
            raise InputError(f"known, row {row}: {self._contradiction(known[row])}")
        return np.where(on | off, on, np.int8(UNKNOWN))

    def project(
        self, probabilities: NDArray[Any], known: NDArray[np.integer] | None = None
    ) -> NDArray[np.float64]:
        """Probabilities that obey the rules, with the least possible largest change.

        Each is midway between the floor and the ceiling that the others set for it, as in
        isotonic regression under the maximum norm.
        """
        values = np.asarray(probabilities, np.float64)
        if known is not None:
            known = self.close(known)
            values = np.where(known == UNKNOWN, values, known)
        if not self:
            return values
        floor = self._causes.raised(values)
        middle = (floor + self._ceiling(values, floor)) / 2
        # Rounding can leave the sum of an exclusive pair just above 1.
        return self._ceiling(middle, middle) if len(self._excluded.members) else middle

    def eligible(
        self, candidates: NDArray[np.bool_], probabilities: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """The candidates, less each that conflicts with a likelier one that is kept.

        Of two that are equally likely, the earlier column counts as the likelier.
        """
        if not self or not len(self._excluded.members):
            return candidates
        contested = candidates & self._strongest_rival(candidates)
        kept = candidates & ~contested
        rows = np.flatnonzero(contested.any(1))
        order = np.argsort(-probabilities[rows], axis=1, kind="stable")
        strength = np.empty(order.shape, np.int32)
        np.put_along_axis(strength, order, np.arange(order.shape[1], 0, -1), axis=1)
        strength *= contested[rows]
        # Keeping at once all that beat their remaining rivals is the same as going one by one.
        while len(rows):
            winners = strength > self._strongest_rival(strength)
            kept[rows] |= winners
            strength[winners | self._strongest_rival(winners)] = 0
            undecided = strength.any(1)
            rows, strength = rows[undecided], strength[undecided]
        return kept

    def complete(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The chosen labels and all that they imply."""
        return self._causes.raised(chosen) if self else chosen

    def _forced(self, known: NDArray[np.integer]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        on = self._causes.raised(known == 1)
        return on, self._consequences.raised((known == 0) | self._excluded.largest(on))

    def _strongest_rival(self, values: NDArray[Any]) -> NDArray[Any]:
        """The largest value among the labels that cannot be on together with each label."""
        return self._consequences.raised(self._excluded.largest(self._causes.raised(values)))

    def _ceiling(self, values: NDArray[Any], floor: NDArray[Any]) -> NDArray[np.float64]:
        rival = self._excluded.largest(floor)
        # Not a minimum: 0.1 + 0.9 is legal in floating point, although 1 − 0.9 is less than 0.1.
        return self._consequences.lowered(np.where(values + rival > 1, 1 - rival, values))

    def _check_every_label_is_allowed(self, reach: Any) -> None:
        implied = reach + sparse.eye_array(len(self._names), dtype=bool)
        labels, middles = (implied @ self._excludes).multiply(implied).nonzero()
        if len(labels):
            # The label that implies least is the nearest to the fault.
            at = implied.sum(1)[labels].argmin()
            label, first = labels[at], middles[at]
            second = implied[[label]].multiply(self._excludes[[first]]).nonzero()[1][0]
            raise InputError(
                f"the rules never allow label {self._names[label]!r}, as these contradict each "
                f"other: {_joined(self._clash(label, first, label, second))}"
            )

    def _contradiction(self, known: NDArray[np.integer]) -> str:
        cause = np.full(len(known), -1)
        for label in np.flatnonzero(known == 1):
            cause[breadth_first_order(self._implies, label, return_predecessors=False)] = label
        cause[known == 1] = np.flatnonzero(known == 1)
        if len(denied := np.flatnonzero((cause >= 0) & (known == 0))):
            a, b = cause[denied[0]], denied[0]
            found, rules = "{!r} is on and {!r} is off", self._path(a, b)
        else:
            pairs = zip(*self._excludes.nonzero(), strict=True)
            first, second = next(pair for pair in pairs if cause[list(pair)].min() >= 0)
            a, b = cause[first], cause[second]
            found, rules = "{!r} and {!r} are both on", self._clash(a, first, b, second)
        return f"{found.format(self._names[a], self._names[b])}, but {_joined(rules)}"

    def _clash(self, a: int, first: int, b: int, second: int) -> list[str]:
        """The rules by which `a` implies `first`, `b` implies `second`, and those two conflict."""
        pair = (first, second) if ["excludes", first, second] in self.listed else (second, first)
        return [*self._path(a, first), *self._path(b, second), self._show("excludes", *pair)]

    def _path(self, source: int, target: int) -> list[str]:
        _, before = breadth_first_order(self._implies, source)
        path = [target]
        while path[-1] != source:
            path.append(before[path[-1]])
        return [self._show("implies", a, b) for a, b in pairwise(reversed(path))]

    def _show(self, kind: str, a: int, b: int) -> str:
        return f"{self._names[a]!r} {kind} {self._names[b]!r}"


def _resolve(rule: Any, columns: dict[str, int], count: int) -> tuple[str, int, int]:
    parts = list(rule) if isinstance(rule, tuple | list | np.ndarray) else []
    if len(parts) != 3 or not isinstance(parts[0], str) or parts[0] not in _KINDS:
        raise InputError(f"rule {rule!r} is malformed; {_FORM}")
    a, b = (_column(rule, label, columns, count) for label in parts[1:])
    return str(parts[0]), a, b


def _column(rule: Any, label: Any, columns: dict[str, int], count: int) -> int:
    if isinstance(label, str):
        if label in columns:
            return columns[label]
        hint = "".join(f"; did you mean {name!r}?" for name in get_close_matches(label, columns, 1))
        raise InputError(f"rule {rule!r}: there is no label {label!r}{hint}")
    if isinstance(label, bool) or not isinstance(label, Integral):
        raise InputError(f"rule {rule!r}: a label is a name or a column number; got {label!r}")
    if not 0 <= int(label) < count:
        raise InputError(f"rule {rule!r}: the labels' columns are 0 to {count - 1}; got {label}")
    return int(label)


def _adjacency(rules: Iterable[tuple[str, int, int]], kind: str, count: int) -> Any:
    pairs = np.array([rule[1:] for rule in rules if rule[0] == kind], np.int32).reshape(-1, 2)
    return sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))


def _transitive_closure(edges: Any) -> Any:
    """Which other labels each label leads to."""
    graph = edges.astype(np.float64)  # Or else each search would convert it.
    reached = [np.empty(0, np.int32)] * graph.shape[0]
    for label in np.flatnonzero(np.diff(graph.indptr)):
        reached[label] = breadth_first_order(graph, label, return_predecessors=False)[1:]
    starts = np.cumsum([0, *map(len, reached)])
    return sparse.csr_array(
        (np.ones(starts[-1], bool), np.concatenate(reached), starts), shape=graph.shape
    )


def _joined(rules: list[str]) -> str:
    rules = list(dict.fromkeys(rules))
    if len(rules) > _RULES_SHOWN:
        half = _RULES_SHOWN // 2
        rules = [*rules[:half], f"({len(rules) - _RULES_SHOWN} more)", *rules[-half:]]
    return ", ".join(rules)
