"""The layers of `WindowTagger`, by kernels on the CPU.

The backward pass does far less work than the forward one. Most tokens are soon tagged right, and
add almost nothing to the gradient, so it takes a sample of those (Katharopoulos and Fleuret 2018).
And only the features that they read get a gradient, as a sparse tensor.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gspen.kernels.draws import drop_out, sample_rows
from gspen.kernels.products import Csr, times_dense
from gspen.kernels.sparse_rows import KEEP_ALL, distinct, take, transposed_product
from gspen.kernels.windows import RADIUS, WINDOW, activate
from gspen.matrices import Indices
from gspen.oracles.bridge import array

_CERTAIN_SHARE = 0.1  # A token with this share of the batch's largest gradient is always taken.


class WindowWeights(NamedTuple):
    """The layers above the embeddings."""

    hidden: Tensor  # [units, window · width]
    hidden_bias: Tensor
    output: Tensor  # [states, units]
    output_bias: Tensor
    direct: Tensor  # [states, width], of a token's own vector


def draw_seed() -> int:
    """Return a seed for a kernel from torch's generator, whose state a checkpoint holds."""
    return int(torch.randint(1 << 32, (), device="cpu"))


def embed(bags: Csr, embeddings: Tensor, dropout: float) -> Tensor:
    """Return `bags @ embeddings`, after dropout."""
    return _Embed.apply(bags, embeddings, dropout)


def score_windows(
    vectors: Tensor, windows: Indices, weights: WindowWeights, dropout: float
) -> Tensor:
    """Return `[tokens, states]`, by a layer of ReLUs that reads the `vectors` in each window."""
    return _ScoreWindows.apply(vectors, windows, dropout, *weights)


class _Embed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bags: Csr, embeddings: Tensor, dropout: float) -> Tensor:
        ctx.bags, ctx.shape, ctx.dropout = bags, embeddings.shape, dropout
        table = array(embeddings)
        vectors = np.empty((len(bags[0]) - 1, table.shape[1]), table.dtype)
        times_dense(bags, table, vectors)
        if dropout:
            ctx.seed = draw_seed()
            drop_out(vectors.ravel(), dropout, ctx.seed)
        return torch.from_numpy(vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        by_vector = array(gradient).copy()
        if ctx.dropout:
            drop_out(by_vector.ravel(), ctx.dropout, ctx.seed)
        rows = np.flatnonzero(by_vector.any(1))
        starts, columns, values = take(ctx.bags, rows, KEEP_ALL, 0)
        features, numbers = distinct(columns, ctx.shape[0])
        by_feature = transposed_product((starts, numbers, values), len(features), by_vector[rows])
        parts = torch.from_numpy(features[None]), torch.from_numpy(by_feature)
        return None, torch.sparse_coo_tensor(*parts, ctx.shape, check_invariants=False), None


class _ScoreWindows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, windows: Indices, dropout: float, *parameters: Tensor
    ) -> Tensor:
        """Multiply each vector by the weights just once, however many tokens share it."""
        weights = WindowWeights(*parameters)
        units = len(weights.hidden)
        by_offset = weights.hidden.view(units, WINDOW, -1).transpose(0, 1).flatten(0, 1)
        terms = functional.linear(vectors, by_offset).view(-1, WINDOW, units)
        hidden = vectors.new_empty(len(windows), units)
        activate(terms.numpy(), windows, array(weights.hidden_bias), hidden.numpy())
        if dropout:
            drop_out(hidden.numpy().ravel(), dropout, draw_seed())
        ctx.save_for_backward(vectors, hidden, *weights)
        ctx.windows, ctx.dropout = windows, dropout
        direct = functional.linear(vectors, weights.direct, weights.output_bias)
        return _rows(direct, windows[:, RADIUS]).addmm_(hidden, weights.output.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        vectors, hidden, *parameters = ctx.saved_tensors
        weights = WindowWeights(*parameters)
        tokens, sample = sample_rows(array(gradient), _CERTAIN_SHARE, draw_seed())
        by_score, windows = torch.from_numpy(sample), ctx.windows[tokens]
        inputs, hidden = _rows(vectors, windows), _rows(hidden, tokens)

        by_unit = (by_score @ weights.output).mul_(hidden.sign()).div_(1 - ctx.dropout)
        by_input = (by_unit @ weights.hidden).view_as(inputs)
        by_input[:, RADIUS].addmm_(by_score, weights.direct)
        by_vector = _sum_rows(by_input.flatten(0, 1), windows.ravel(), len(vectors))
        by_weight = WindowWeights(
            hidden=by_unit.T @ inputs.flatten(1),
            hidden_bias=by_unit.sum(0),
            output=by_score.T @ hidden,
            output_bias=by_score.sum(0),
            direct=by_score.T @ inputs[:, RADIUS],
        )
        return by_vector, None, None, *by_weight


def _rows(table: Tensor, rows: Indices) -> Tensor:
    """Return `table[rows]`, which NumPy gathers sooner."""
    return torch.from_numpy(array(table).take(rows, 0))


def _sum_rows(table: Tensor, groups: Indices, count: int) -> Tensor:
    """Return the sum of the table's rows in each of `count` groups."""
    one_hot = np.arange(len(table) + 1), groups.astype(np.uint32), np.ones(len(table), np.float32)
    return torch.from_numpy(transposed_product(one_hot, count, array(table)))
