"""What a chain's beliefs say of the tags that a user sees, and of whole spans."""

import numpy as np
from numpy.typing import NDArray

from gspen.sequence.spans import Flags, Marks, continuations
from gspen.sequence.tagset import Tagset

Floats = NDArray[np.float32]


def tag_marginals(tagset: Tagset, beliefs: Floats, pairs: Floats | None, opens: Flags) -> Floats:
    """`[positions, tags]`. `pairs[i]` is for positions i − 1 and i; only IOB1 needs it."""
    if not tagset.expanded:
        return beliefs
    table = (tagset.written[..., None] == np.arange(len(tagset.tags))).astype(np.float32)
    marginals = beliefs @ table[-1]
    if pairs is not None:
        marginals[~opens] = (pairs.reshape(len(pairs), -1) @ np.concatenate(table[:-1]))[~opens]
    return marginals.clip(max=1)


def span_probabilities(
    tagset: Tagset, marks: Marks, beliefs: Floats, pairs: Floats, opens: Flags
) -> NDArray[np.float64]:
    """For each of the marked spans, the chance that a span of its kind begins and ends as it does.

    That sums over the paths that open such a span, continue it and then stop.
    """
    kinds, continues = continuations(tagset.states)
    starts, stops, own = marks.spans()
    opening = (pairs[starts] * ~continues).sum(1, dtype=float)
    chances = np.where(opens[starts, None], beliefs[starts], opening) * (kinds == own[:, None])
    result, active, at = np.empty(len(starts)), np.arange(len(starts)), starts + 1
    follows = np.append(~opens, False)
    while len(active):
        steps = pairs[at.clip(max=len(pairs) - 1)].astype(float)
        steps /= steps.sum(2, keepdims=True).clip(min=1e-300)
        onward = np.einsum("sa,sab->sb", chances, steps * continues) * follows[at, None]
        done = at == stops[active]
        result[active[done]] = (chances.sum(1) - onward.sum(1))[done]
        active, at, chances = active[~done], at[~done] + 1, onward[~done]
    return result.clip(0, 1)
