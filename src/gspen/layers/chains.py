"""Several paths through a chain: the best ones, or random ones.

`unary` is `[B, T, K]` and `pairwise` `[B or 1, T − 1 or 1, K, K]`, with -inf where forbidden.
Example b has `lengths[b]` positions. Paths are `[B, count, T]`, with anything past their end.
"""

import math

import torch
from torch import Tensor

from gspen.regions import choose


def best_paths(
    unary: Tensor, pairwise: Tensor, lengths: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """The `count` best paths, best first, and their scores: -inf for a path that does not exist."""
    batch, length, tags = unary.shape
    scores = unary[:, 0, :, None]  # [B, tag, rank]
    pointers = []
    for step in range(1, length):
        ranks = scores.shape[2]
        extended = scores[:, None] + _table(pairwise, step - 1).mT[..., None]
        top, pointer = extended.flatten(2).topk(min(count, tags * ranks), dim=2)
        pointers.append((pointer, ranks))
        ended = torch.nn.functional.pad(scores, (0, top.shape[2] - ranks), value=-math.inf)
        scores = choose(step < lengths, top + unary[:, step, :, None], ended)

    ranks = scores.shape[2]
    totals, places = scores.flatten(1).topk(min(count, tags * ranks), dim=1)
    tag = places // ranks
    rank = places % ranks
    path = [tag]
    examples = torch.arange(batch, device=unary.device)[:, None]
    for step in range(length - 1, 0, -1):
        pointer, ranks = pointers[step - 1]
        places = pointer[examples, tag, rank.clamp_max(pointer.shape[2] - 1)]
        inside = step < lengths
        tag = choose(inside, places // ranks, tag)
        rank = choose(inside, places % ranks, rank)
        path.append(tag)
    return torch.stack(path[::-1], 2), totals


def random_paths(
    unary: Tensor, pairwise: Tensor, lengths: Tensor, count: int, generator: torch.Generator | None
) -> Tensor:
    """`count` independent draws from the chain, by forward filtering and backward sampling."""
    batch, length, tags = unary.shape
    filtered = [unary[:, 0].log_softmax(1)]
    for step in range(1, length):
        reached = (filtered[-1][..., None] + _table(pairwise, step - 1)).logsumexp(1)
        following = (reached + unary[:, step]).log_softmax(1)
        filtered.append(choose(step < lengths, following, filtered[-1]))

    path: list[Tensor] = []
    for step in range(length - 1, -1, -1):
        logits = filtered[step][:, None].expand(batch, count, tags)
        if path:
            inward = _table(pairwise, step).mT.expand(batch, tags, tags)
            link = inward.gather(1, path[-1][..., None].expand(batch, count, tags))
            logits = choose(step + 1 < lengths, logits + link, logits)
        drawn = torch.multinomial(logits.softmax(2).flatten(0, 1), 1, generator=generator)
        path.append(drawn.view(batch, count))
    return torch.stack(path[::-1], 2)


def _table(pairwise: Tensor, edge: int) -> Tensor:
    return pairwise[:, min(edge, pairwise.shape[1] - 1)]
