"""The same problems, put to other libraries in the quickest way that was found for each."""

import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pycrfsuite
import torch
import torch_struct
import torchcrf
from scipy import optimize, sparse
from torch import Tensor
from workloads import Sentences, Workload

import gspen

warnings.filterwarnings("ignore", message=".*does not define `arg_constraints`")


def with_pytorch_crf(own: Sentences) -> Sentences:
    peer = torchcrf.CRF(own.crf.num_tags, batch_first=True)
    peer.load_state_dict(own.crf.state_dict())
    return own._replace(crf=peer, emissions=own.emissions.detach().requires_grad_())


def with_crfsuite(own: Sentences) -> tuple[Sentences, Callable[[], list[list[str]]]]:
    """CRFsuite's weights cannot be set, so it trains a model, which gspen then copies.

    A token has one feature, and the sequences are built beforehand: CRFsuite's least work.
    """
    count, vocabulary = own.crf.num_tags, 200
    random, trainer = np.random.default_rng(0), pycrfsuite.Trainer(verbose=False)
    trainer.set_params({"feature.possible_states": True, "feature.possible_transitions": True})
    for _ in range(300):
        tokens, tags = (random.integers(size, size=15).astype(str) for size in (vocabulary, count))
        trainer.append(tokens[:, None].tolist(), tags.tolist())
    tagger = pycrfsuite.Tagger()
    with tempfile.TemporaryDirectory() as scratch:
        trainer.train(path := f"{scratch}/model")
        tagger.open(path)
    learned, crf = tagger.info(), gspen.CRF(count, batch_first=True).requires_grad_(False)
    table = torch.zeros(vocabulary, count)
    for parameter in crf.parameters():
        parameter.zero_()
    for target, weights in (
        (table, learned.state_features),
        (crf.transitions, learned.transitions),
    ):
        for (row, column), weight in weights.items():
            target[int(row), int(column)] = weight
    tokens = random.integers(vocabulary, size=own.mask.shape)
    items = [
        pycrfsuite.ItemSequence(row[present].astype(str)[:, None].tolist())
        for row, present in zip(tokens, own.mask.numpy(), strict=True)
    ]
    copied = own._replace(crf=crf, emissions=table[torch.from_numpy(tokens)])
    return copied, lambda: [tagger.tag(sequence) for sequence in items]


def with_torch_struct(chain: Workload, *, best: bool) -> Callable[[], Tensor]:
    potentials = (chain.pairwise + chain.unary[:, 1:, None, :]).mT.contiguous()
    potentials[:, 0] += chain.unary[:, 0, None, :]

    def call() -> Tensor:
        distribution = torch_struct.LinearChainCRF(potentials)
        edges = (distribution.argmax if best else distribution.marginals).detach()
        nodes = torch.cat([edges[:, :1].sum(2), edges.sum(3)], 1)
        return nodes.argmax(2) if best else nodes

    return call


def with_highs(binary: Workload) -> Callable[[], Tensor]:
    """The LP's value. A variable per node and per edge is four times as quick as full tables."""
    nodes, edges = binary.graph.num_nodes, binary.graph.num_edges
    first, second = binary.graph.edges.numpy().T
    node, edge = sparse.eye_array(nodes, format="csr"), sparse.eye_array(edges)
    rows = [[-node[first], edge], [-node[second], edge], [node[first] + node[second], -edge]]
    matrix, limits = sparse.block_array(rows, format="csc"), np.arange(3 * edges) >= 2 * edges
    costs, constants = [], binary.unary[..., 0].sum(1) + binary.pairwise[..., 0, 0].sum(1)
    for unary, tables in zip(binary.unary.numpy(), binary.pairwise.numpy(), strict=True):
        (neither, only_second), (only_first, both) = tables.transpose(1, 2, 0)
        alone = unary[:, 1] - unary[:, 0] + np.bincount(first, only_first - neither, nodes)
        alone += np.bincount(second, only_second - neither, nodes)
        costs.append(-np.concatenate([alone, both + neither - only_first - only_second]))
    return lambda: (
        constants
        - torch.tensor(
            [optimize.linprog(cost, matrix, limits, bounds=(0, 1)).fun for cost in costs]
        )
    )


def ask_pgmax(python: str, problem: Workload, *, best: bool, rounds: int) -> tuple[float, Any]:
    """Its microseconds and its answer, from an environment of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "exchange.npz")
        tensors = {"edges": problem.graph.edges, "unary": problem[1], "pairwise": problem[2]}
        np.savez(path, best=best, rounds=rounds, **{k: v.numpy() for k, v in tensors.items()})
        subprocess.run([python, Path(__file__).with_name("pgmax_peer.py"), path], check=True)
        with np.load(path) as reply:
            return float(reply["microseconds"]), torch.from_numpy(reply["answer"])
