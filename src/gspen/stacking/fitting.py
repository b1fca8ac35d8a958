"""From features and labels to a stack, and to every row's out-of-fold scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from gspen.matrices import Floats, Indices, is_sparse
from gspen.runtime import Runtime
from gspen.stacking import (
    boosting,
    calibration,
    fourier,
    linear,
    network,
    ridge,
    sklearn_base,
    trees,
)
from gspen.stacking.classes import to_indicators
from gspen.stacking.folds import FittedBase, FoldedData, PendingFit
from gspen.stacking.scaling import fit_scaler
from gspen.stacking.stack import Stack
from gspen.training.examples import RowExamples
from gspen.training.recipes import Stage

NUM_FOLDS = 5
# Past these limits, a base model would take too much time or space for what it adds.
_MAX_DENSE_FOR_LINEAR = 1 << 23  # rows × features
_MAX_FOR_BOOSTING = 1 << 27  # rows × features × labels
_MAX_LABELS_FOR_BOOSTING = 256
_MAX_FOR_RIDGE = 1 << 25  # features × labels, and rows × labels
_COSTLY_BOOSTING = 1 << 25  # rows × features × labels

_Submit = Callable[[FoldedData, Runtime], PendingFit]


def fit_stack(
    examples: RowExamples,
    num_classes: Indices,
    stage: Stage,
    base: BaseEstimator | None,
    seed: int,
    runtime: Runtime,
    groups: Indices | None = None,
    clusters: Indices | None = None,
) -> tuple[Stack, Floats]:
    """Return the stack, and the examples' out-of-fold logits.

    Args:
        examples: Their labels are each target's class, or UNKNOWN.
        num_classes: How many classes each target has.
        stage: It describes the network among the base models.
        base: The user's scikit-learn classifier, which takes the place of all base models.
        groups: Each example's group of copies, which is held out as a whole.
        clusters: Each example's cluster, such as its graph, if new examples will come from new
            ones. They are numbered from 0, and held out as a whole too.
    """
    groups = np.arange(len(examples)) if groups is None else groups
    units = groups if clusters is None else clusters
    order = np.random.default_rng([seed, NUM_FOLDS]).permutation(units.max() + 1)
    folds = order[units] % NUM_FOLDS
    labels = to_indicators(examples.labels, num_classes)
    data = FoldedData(examples.features, labels, examples.weights, folds, groups, seed)
    if base is None:
        scaler = fit_scaler(data.features)
        data = replace(data, features=scaler.transform(data.features))
        candidates = _default_base_models(data, stage, needs_folds=clusters is not None)
        taught = data.without_lone_labels()
        if (num_classes > 2).any() and _has_costly_choice(data, candidates):
            with runtime.status("base models: trees or a kernel"):
                candidates = _with_trees_or_kernel(taught, candidates, runtime)
    else:
        scaler, taught = None, data
        candidates = {"base": partial(sklearn_base.submit, base=base)}

    # Every fit is submitted before any is waited for, so that no worker idles in between.
    pending = []
    for name, submit in candidates.items():
        with runtime.status(f"base model: {name}"):
            pending.append(submit(taught, runtime))
    fitted = [pending.pop(0)() for _ in candidates]  # Each one's parts are freed once joined.

    weights, bias = calibration.fit_blend(data, [fit.out_of_fold for fit in fitted])
    used = [index for index, row in enumerate(weights) if row.any()] or [0]
    base_models = [fitted[index].model for index in used]
    log_odds = [fitted[index].out_of_fold for index in used]
    curve = calibration.fit_curve(data, calibration.weighted_sum(log_odds, weights[used], bias))
    stack = Stack(num_classes, scaler, base_models, weights[used], bias, None, curve)
    return stack, stack.blend(log_odds)


def _default_base_models(data: FoldedData, stage: Stage, needs_folds: bool) -> dict[str, _Submit]:
    """With `needs_folds`, those are left out that hold out single rows, whatever their folds."""
    (num_rows, num_features), num_labels = data.features.shape, data.labels.shape[1]
    is_dense = not is_sparse(data.features)
    candidates: dict[str, _Submit] = {}
    if not is_dense or data.features.size <= _MAX_DENSE_FOR_LINEAR:
        candidates["linear"] = linear.submit
    if is_dense and not needs_folds:
        candidates["extra trees"] = trees.submit
    has_few_labels = num_labels <= _MAX_LABELS_FOR_BOOSTING
    if is_dense and has_few_labels and data.features.size * num_labels <= _MAX_FOR_BOOSTING:
        candidates["boosted trees"] = boosting.submit
    if max(num_rows, num_features) * num_labels <= _MAX_FOR_RIDGE:
        is_narrow = is_dense and num_features <= fourier.MAX_INPUTS
        candidates["ridge"] = fourier.submit if is_narrow and not needs_folds else ridge.submit
    candidates["network"] = partial(network.submit, stage=stage)
    return candidates


def _has_costly_choice(data: FoldedData, candidates: dict[str, _Submit]) -> bool:
    """Return whether there is time for boosting or for a wide kernel, but not for both."""
    is_costly = data.features.size * data.labels.shape[1] > _COSTLY_BOOSTING
    can_widen = candidates.get("ridge") is fourier.submit and len(data.labels) in fourier.WIDE_ROWS
    return is_costly and can_widen


def _with_trees_or_kernel(
    data: FoldedData, candidates: dict[str, _Submit], runtime: Runtime
) -> dict[str, _Submit]:
    """Fit the quick trees and the quick kernel. If the kernel wins, it takes all trees' time."""
    pending = [candidates[name](data, runtime) for name in ("extra trees", "ridge")]
    forest, kernel = (wait() for wait in pending)
    if _calibrated_loss(data, forest) <= _calibrated_loss(data, kernel):
        return candidates | {"extra trees": _already(forest), "ridge": _already(kernel)}
    smooth = {name: submit for name, submit in candidates.items() if "trees" not in name}
    return smooth | {"ridge": partial(fourier.submit, wide=True)}


def _already(fitted: FittedBase) -> _Submit:
    return lambda data, runtime: lambda: fitted


def _calibrated_loss(data: FoldedData, fitted: FittedBase) -> float:
    weights, bias = calibration.fit_blend(data, [fitted.out_of_fold])
    return data.log_loss(calibration.weighted_sum([fitted.out_of_fold], weights, bias), slice(None))
