"""The default solver's first step, under the document energy, on rows that have no padding.

That step is all that the default recipe takes. Without the solver's masks it is several times as
quick.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gspen.matrices import Doubles
from gspen.oracles.bridge import array
from gspen.sequence.chains import Chains, OutOfRangeError
from gspen.sequence.examples import SequenceExamples
from gspen.training.recipes import Stage

_RATE = 0.5  # As in `solvers.fixed_point`, and so is the rounding that a step may lose.
_ROUNDING = 4 * np.finfo(np.float32).eps


def takes_single_step(stage: Stage) -> bool:
    """Return whether the stage's solver always takes just that step."""
    return stage.solver == "auto" and stage.max_iter == 1 and stage.tol == 0


def single_step(
    scores: Tensor,
    chains: Chains,
    energy_grad: Callable[[Tensor], Tensor],
    examples: SequenceExamples,
) -> tuple[Tensor, Tensor]:
    """Return the scores after a step towards θ + ∇T, and their beliefs.

    An example whose objective would fall stays where it was. T must be ½⟨∇T, p⟩.
    """
    first_rows = examples.lengths.cumsum() - examples.lengths
    first_entries = first_rows * scores.shape[1]
    first_sentences = np.searchsorted(chains.bounds, first_rows)

    def objective(log_z: Doubles, beliefs: Tensor, slopes: Tensor) -> Doubles:
        products = np.add.reduceat((array(slopes) * array(beliefs)).ravel(), first_entries)
        values = np.add.reduceat(log_z, first_sentences) + products
        if not np.isfinite(values).all():
            raise OutOfRangeError
        return values

    log_z, beliefs, _ = chains.marginals(scores)
    gradient = energy_grad(beliefs)
    before = objective(log_z, beliefs, gradient.detach() / 2)

    shifted = scores.add(gradient, alpha=_RATE)
    new_log_z, new_beliefs, _ = chains.marginals(shifted)
    with torch.no_grad():
        slopes = energy_grad(new_beliefs).div_(2).sub_(gradient, alpha=_RATE)
    rose = objective(new_log_z, new_beliefs, slopes) >= before - _ROUNDING * abs(before).clip(1)
    if rose.all():
        return shifted, new_beliefs
    moves = torch.from_numpy(rose.repeat(examples.lengths))[:, None]
    return shifted.where(moves, scores), new_beliefs.where(moves, beliefs)
