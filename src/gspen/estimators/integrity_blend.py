"""Whether a model file's scorers and decoder fit its features and labels.

Kernels check no bounds, so every index that they follow is checked here.
"""

from typing import Any

import numpy as np

from gspen.decoding.memory import Memory, Neighbours
from gspen.decoding.sizes import Sizes
from gspen.estimators.predictor import Decoder
from gspen.limits import MOST_SAVED_NEIGHBOURS
from gspen.scorers.ensemble import Ensemble
from gspen.scorers.linear import Linear
from gspen.scorers.network import Network
from gspen.scorers.scaling import Compressed, Standardised
from gspen.scorers.similarity import Basis, Similarity
from gspen.scorers.trees import Trees
from gspen.storage.checks import (
    check_array,
    check_indices,
    check_matrix,
    check_number,
    check_sparse,
    check_within,
    require,
)


def check_ensemble(ensemble: Any, width: int, labels: int) -> int:
    """Return the width of the features once they are scaled."""
    _check_kind("the ensemble", ensemble, Ensemble)
    width = _check_scaling(ensemble.scaling, width)
    require(isinstance(ensemble.scorers, list) and ensemble.scorers, "the ensemble has no scorers")
    check_array("the blend's weights", ensemble.weights, np.float32, len(ensemble.scorers), labels)
    check_array("the blend's bias", ensemble.bias, np.float32, labels)
    _check_emphasis(ensemble.emphasis, width)
    for scorer in ensemble.scorers:
        _check_kind("a scorer", scorer, *_SCORERS)
        _SCORERS[type(scorer)](scorer, width, labels)
        is_dense = isinstance(ensemble.scaling, Standardised)
        require(is_dense or not isinstance(scorer, Trees), "trees cannot read sparse features")
    return width


def check_decoder(decoder: Any, width: int | None, labels: int) -> None:
    """`width` is that of the ensemble's scaled features, if there is one."""
    _check_kind("the decoder", decoder, Decoder)
    check_number("the threshold", decoder.threshold, -1, 2)
    if (sizes := decoder.sizes) is not None:
        _check_kind("the sizes of sets", sizes, Sizes)
        check_number("the typical size of a set", sizes.typical, 1e-30, labels + 1)
        check_number("the chance of an empty set", sizes.emptiness)
        is_size = type(sizes.largest) is int and 0 <= sizes.largest <= labels
        require(is_size, f"the largest set has {sizes.largest!r:.40} of {labels} labels")
        check_array("the sizes' line", sizes.line, np.float64, 2)
        check_array("the sizes' offsets", sizes.offsets, np.float64, labels)
    if decoder.memory is not None:
        _check_memory(decoder.memory, width, labels)


def _check_kind(name: str, part: Any, *kinds: type) -> None:
    require(type(part) in kinds, f"{name} cannot be of the kind {type(part).__name__}")


def _check_scaling(scaling: Any, width: int) -> int:
    _check_kind("the scaling", scaling, Standardised, Compressed)
    if isinstance(scaling, Standardised):
        check_array("the scaling's centre", scaling.centre, np.float64, width)
        check_array("the scaling's factors", scaling.factors, np.float64, width)
        return width
    check_array("the scaling's factors", scaling.factors, np.float32, width)
    if scaling.standard is None:
        return width
    _check_kind("the measured columns' scaling", scaling.standard, Standardised)
    check_array("the measured columns", scaling.measured, np.int64, None)
    check_indices("the measured columns", scaling.measured, width)
    return width + _check_scaling(scaling.standard, len(scaling.measured))


def _check_emphasis(emphasis: Any, width: int) -> None:
    if emphasis is not None:
        check_array("the features' emphasis", emphasis, np.float32, width)


def _check_linear(linear: Linear, width: int, labels: int) -> None:
    check_sparse("the linear scorer's weights", linear.weights, width, labels)
    check_array("the linear scorer's bias", linear.bias, np.float32, labels)


def _check_network(network: Network, width: int, labels: int) -> None:
    check_array("the network's columns", network.columns, np.int64, None)
    check_indices("the network's columns", network.columns, width)
    require(len(network.columns) <= width, "the network reads more features than there are")
    check_array("the network's first layer", network.first, np.float32, len(network.columns), None)
    hidden = network.first.shape[1]
    check_array("the network's first bias", network.first_bias, np.float32, hidden)
    check_array("the network's second layer", network.second, np.float32, hidden, labels)
    check_array("the network's second bias", network.second_bias, np.float32, labels)


def _check_similarity(similarity: Similarity, width: int, labels: int) -> None:
    _check_kind("the similarity's basis", basis := similarity.basis, Basis)
    _check_emphasis(basis.emphasis, width)
    check_number("the similarity's sharpness", basis.sharpness)
    check_array("the landmarks' lengths", basis.lengths, np.float32, None)
    count = len(basis.lengths)
    check_matrix("the landmarks", basis.landmarks, np.float32, width, count)
    check_array("the similarity's weights", similarity.weights, np.float32, count, labels)
    check_array("the similarity's prior", similarity.prior, np.float32, labels)


def _check_trees(trees: Trees, width: int, labels: int) -> None:
    check_array("the trees' branches", trees.branches, np.int32, None, 3)
    count = len(trees.branches)
    check_array("the trees' roots", trees.roots, np.int32, None)
    check_indices("the trees' roots", trees.roots, count)
    check_array("the trees' thresholds", trees.thresholds, np.float64, count)
    check_sparse("the trees' leaves", trees.shares, count, labels)
    check_array("the trees' prior", trees.prior, np.float32, labels)
    for shares in (trees.shares.data, trees.prior):
        check_within("the trees' shares", shares, 0, 1.01)  # Sums in float32 may pass 1.
    features, left, right = trees.branches.T
    require(features.max() < width, f"a tree reads a feature outside 0 to {width - 1}")
    # If children come after their parents, every descent ends.
    onward = (np.minimum(left, right) > np.arange(count)) & (np.maximum(left, right) < count)
    require((onward | (features < 0)).all(), "a tree's branch leads back, or to no node")


_SCORERS: dict[type, Any] = {
    Linear: _check_linear,
    Network: _check_network,
    Similarity: _check_similarity,
    Trees: _check_trees,
}


def _check_memory(memory: Any, width: int | None, labels: int) -> None:
    _check_kind("the memory", memory, Memory)
    check_sparse("the remembered sets", memory.sets, None, labels)
    check_within("the remembered sets", memory.sets.data, 0, 1)
    count = memory.sets.shape[0]
    check_array("the memory's bias", memory.bias, np.float64, count)
    check_number("the memory's sharpness", memory.sharpness)
    for share in (memory.share, memory.joint_share):
        check_number("the memory's share", share, high=1)
    if (neighbours := memory.neighbours) is None:
        return
    _check_kind("the neighbours", neighbours, Neighbours)
    require(width, "the memory has neighbours, but there is no ensemble to place rows")
    check_number("the neighbours' closeness", neighbours.closeness, high=1e4)
    check_sparse("the neighbours' sets", neighbours.members, count, None)
    check_within("the neighbours' weights", neighbours.members.data, 0)
    rows = neighbours.members.shape[1]
    check_matrix("the neighbours' places", neighbours.places, np.float32, width, rows)
    # A sparse matrix's width is only declared, and prediction takes memory by it.
    most = MOST_SAVED_NEIGHBOURS
    require(rows <= most, f"the memory has {rows:,} neighbours; the limit is {most:,}")
