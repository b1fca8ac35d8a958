"""The k best paths through a chain: Viterbi, then a search backwards (Soong and Huang 1991).

The forward scores say exactly how well any suffix can be completed. So a beam of k suffixes never
loses one of the k best paths.
"""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine


@kernel
def best_paths(unary: Array, table: Array, lengths: Array, paths: Array, scores: Array) -> None:
    """Fill `paths` `[B, k, N]` and `scores` `[B, k]`, best first. A missing path scores -inf."""
    count, states = scores.shape[1], unary.shape[2]
    arriving = table.T.copy()
    forward = np.empty(unary.shape[1:], unary.dtype)
    choices = np.zeros((unary.shape[1], count), np.int64)  # parent × states + state
    suffixes, extended = np.empty(count, unary.dtype), np.empty(count, unary.dtype)
    for example in range(len(lengths)):
        rows, totals, last = unary[example], scores[example], lengths[example] - 1
        _viterbi(rows[: last + 1], table, forward)
        for position in range(last, -1, -1):
            num_parents = 1 if position == last else np.isfinite(totals).sum()
            totals[:] = -np.inf
            for parent in range(num_parents):
                following = 0 if position == last else choices[position + 1, parent] % states
                for state in range(states):
                    total = forward[position, state]
                    if position < last:
                        total += arriving[following, state] + suffixes[parent]
                    if total > totals[-1]:
                        _insert(totals, choices[position], total, parent * states + state)
            for rank in range(np.isfinite(totals).sum()):
                parent, state = divmod(choices[position, rank], states)
                extended[rank] = rows[position, state]
                if position < last:
                    following = choices[position + 1, parent] % states
                    extended[rank] += arriving[following, state] + suffixes[parent]
            suffixes[:] = extended
        for rank in range(np.isfinite(totals).sum()):
            parent = rank
            for position in range(last + 1):
                parent, paths[example, rank, position] = divmod(choices[position, parent], states)


@routine
def _viterbi(rows: Array, table: Array, forward: Array) -> None:
    """Fill in the score of the best prefix that ends in each state."""
    states = rows.shape[1]
    for position in range(len(rows)):
        best = forward[position]
        best[:] = -np.inf if position else 0
        for before in range(states if position else 0):
            score, moves = forward[position - 1, before], table[before]
            if score > -np.inf:
                for state in range(states):
                    best[state] = max(best[state], score + moves[state])
        for state in range(states):
            best[state] += rows[position, state]


@routine
def _insert(totals: Array, choices: Array, total: float, choice: int) -> None:
    """Put an entry into lists that are sorted by falling total, in place of their last."""
    rank = len(totals) - 1
    while rank > 0 and totals[rank - 1] < total:
        totals[rank], choices[rank] = totals[rank - 1], choices[rank - 1]
        rank -= 1
    totals[rank], choices[rank] = total, choice
