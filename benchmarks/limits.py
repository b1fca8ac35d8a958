"""How far each kernel is from what this machine's vector units can do.

The floor counts only the operations that the algorithm needs, on full vectors, at the rate that
independent operations on registers reach here. Loads, stores and transposes are free in it.
"""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numba
import numpy as np
import workloads as w

from gspen.kernels.elementary import exp, log
from gspen.kernels.vector import LANES, load, maximum, store
from gspen.oracles import bridge, chain, threads
from gspen.tables import table

ROWS, ROUNDS = 8, 20_000


def _rate(step: Callable[..., Any], operations: int) -> float:
    """Microseconds for one operation on one number."""
    step = numba.njit(step, forceinline=True)

    @numba.njit
    def loop(state: np.ndarray) -> None:
        a, b, c, d = load(state, 0), load(state, 1), load(state, 2), load(state, 3)
        e, f, g, h = load(state, 4), load(state, 5), load(state, 6), load(state, 7)
        k = load(state, ROWS)
        for _ in range(ROUNDS):
            a, b, c, d = step(a, k), step(b, k), step(c, k), step(d, k)
            e, f, g, h = step(e, k), step(f, k), step(g, k), step(h, k)
        store(state, 0, a + b + c + d + e + f + g + h)

    state = np.linspace(0.5, 1, (ROWS + 1) * LANES, dtype=np.float32).reshape(-1, LANES)
    loop(state.copy())
    return w.microseconds(lambda: loop(state.copy()), 0.5) / (ROWS * ROUNDS * LANES * operations)


def _in_kernels(call: Callable[[], Any]) -> float:
    """The microseconds that a call spends on the tasks that it gives to `over_batch`."""
    spent: list[float] = []

    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        outcome = threads.over_batch(*arguments, **options)
        spent[-1] += time.perf_counter() - started
        return outcome

    with (
        mock.patch.object(bridge, "over_batch", timed),
        mock.patch.object(chain, "over_batch", timed),
    ):
        w.microseconds(lambda: (spent.append(0), call()))
    return 1e6 * min(spent)


def floors() -> str:
    plain = _rate(lambda x, k: maximum(x - k, k), 2)
    an_exp = _rate(lambda x, k: exp(k - x), 1)
    a_log = _rate(lambda x, k: log(k + 1.0 + x), 1)
    sentences, complete, grid = w.sentences(), w.complete(), w.grid()
    entries, edges, moves = 128 * 4 * 26**2, 128 * 158, int(sentences.mask.sum()) * 17**2
    sweeps = {"temperature": 0, "max_iter": 15, "tol": 0}
    per_message = 20 * plain  # 2 to hear, 4 to offer, 6 to reply, 5 to level, 3 for the node
    cases = {
        "words, best labelling": (w.words().best, entries * 2 * plain),
        "words, marginals": (w.words().marginals, entries * (6 * plain + an_exp)),
        "sentences, decode": (sentences.decode, moves * 2 * plain),
        "sentences, loss and backward": (sentences.gradient, moves * 3 * plain),
        "star, best labelling": (w.star().best, edges * 16 * plain),
        "star, marginals": (w.star().marginals, edges * (40 * plain + 2 * (an_exp + a_log))),
        "complete, 15 sweeps": (lambda: complete.infer(**sweeps), 128 * 276 * 30 * per_message),
        "grid, 15 sweeps": (lambda: grid.infer(**sweeps), 8 * 1984 * 30 * per_message),
    }
    rows = []
    for name, (call, floor) in cases.items():
        whole, kernels = w.microseconds(call), _in_kernels(call)
        rows.append(
            [name, *(f"{x:,.0f}" for x in (whole, kernels, floor)), f"{kernels / floor:.1f}×"]
        )
    return table(["task", "whole call, µs", "kernels, µs", "floor, µs", "kernels / floor"], rows)
