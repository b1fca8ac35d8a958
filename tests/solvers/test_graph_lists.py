"""A graph per example: each example equals a call on that example alone."""

import math
from dataclasses import dataclass, replace

import pytest
import torch
from torch.testing import assert_close

import gspen
from gspen import Graph, InputError
from gspen.kernels.sweeps import PATIENCE
from gspen.oracles import Limits, Oracle, Polytope, bridge
from gspen.solvers.inputs import check_inputs
from tests import enumeration
from tests.problems import HOUSE, TREE, Case, random_cyclic, random_forest, ring

FORESTS = [TREE, Graph(1), random_forest(6, 0), Graph(3), Graph.chain(2)]
CYCLIC = [HOUSE, ring(3), random_cyclic(6, 1), Graph.complete(5)]
MIXED = [HOUSE, TREE, ring(3), Graph(2), Graph.complete(5), random_forest(6, 0)]
KINDS = pytest.mark.parametrize("graphs", [FORESTS, CYCLIC, MIXED], ids=["trees", "cycles", "mix"])
SETTINGS = [
    {"temperature": 0},
    {"temperature": 0.7},
    {"entropy": "bethe", "max_iter": 3},
    {"entropy": "regions"},
]


@dataclass(frozen=True)
class Batch:
    """Scores whose padding holds NaN."""

    graphs: list
    unary: torch.Tensor
    pairwise: torch.Tensor
    mask: torch.Tensor | None = None
    edge_mask: torch.Tensor | None = None

    @classmethod
    def random(cls, graphs, states=3, seed=0, masks=False):
        generator = torch.Generator().manual_seed(seed)
        nodes = len(graphs), max(graph.num_nodes for graph in graphs)
        edges = len(graphs), max(graph.num_edges for graph in graphs)
        unary = torch.randn(*nodes, states, generator=generator, dtype=torch.float64)
        pairwise = torch.randn(*edges, states, states, generator=generator, dtype=torch.float64)
        for example, graph in enumerate(graphs):
            unary[example, graph.num_nodes :] = math.nan
            pairwise[example, graph.num_edges :] = math.nan
        if not masks:
            return cls(graphs, unary, pairwise)
        unary[:, 0, 1] = -math.inf
        pairwise[:, 0, 0, 1] = -math.inf
        flags = (torch.rand(shape, generator=generator) < 0.85 for shape in (nodes, edges))
        return cls(graphs, unary, pairwise, *flags)

    def tracked(self):
        self.unary.requires_grad_()
        self.pairwise.requires_grad_()
        return self

    def __iter__(self):
        """Yield each example alone, as views of the batch's scores."""
        for example, graph in enumerate(self.graphs):
            nodes = slice(example, example + 1), slice(graph.num_nodes)
            edges = slice(example, example + 1), slice(graph.num_edges)
            pairwise = self.pairwise if self.pairwise.ndim == 2 else self.pairwise[edges]
            masks = () if self.mask is None else (self.mask[nodes], self.edge_mask[edges])
            yield Case(graph, self.unary[nodes], pairwise, *masks)

    def infer(self, **options):
        masks = {"mask": self.mask, "edge_mask": self.edge_mask}
        return gspen.infer(self.graphs, self.unary, self.pairwise, **masks, **options)

    def gradients(self, total):
        return torch.autograd.grad(total, (self.unary, self.pairwise), materialize_grads=True)


def padded(rows):
    """Join the examples' results, with zeros for padding."""
    if rows[0].ndim == 1:
        return torch.cat(rows)
    return torch.nn.utils.rnn.pad_sequence([row[0] for row in rows], batch_first=True)


def assert_equals_calls_alone(batch, **options):
    result = batch.infer(**options)
    alone = [case.infer(**options) for case in batch]
    for name in ("labels", "iterations", "value", "gap", "score", "unary", "pairwise"):
        expected = padded([getattr(single, name) for single in alone])
        assert_close(getattr(result, name), expected, msg=lambda text, name=name: f"{name}: {text}")
    return result, alone


def smoothness(beliefs, scores):
    """Read each example's edges and mask: neighbours agree, and a third of the nodes are on."""
    examples = torch.arange(len(beliefs.unary))[:, None, None]
    first, second = beliefs.unary[examples, beliefs.edges].unbind(2)
    apart = ((first - second).square().sum(2) * scores.edge_mask).sum(1)
    excess = beliefs.unary[..., 0].sum(1) - beliefs.mask.sum(1) / 3
    return -0.3 * apart - (1 + excess.square()).sqrt()


def edge_energy(beliefs, scores):
    return -(beliefs.pairwise[..., 0, 0].sum(1) - 1).square()


@KINDS
@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize(("states", "masks"), [(2, False), (3, True), (19, True)])
def test_each_example_and_its_gradients_equal_a_call_alone(graphs, options, states, masks):
    batch = Batch.random(graphs, states, masks=masks).tracked()
    result, alone = assert_equals_calls_alone(batch, **options)

    def probe(result):
        return result.value.sum() + result.unary.square().sum() + result.pairwise.square().sum()

    assert_close(batch.gradients(probe(result)), batch.gradients(sum(map(probe, alone))))


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_forests_stay_exact_beside_graphs_with_cycles(temperature):
    batch = Batch.random(MIXED)
    result = batch.infer(temperature=temperature, max_iter=1)
    for example, case in enumerate(batch):
        if example in (1, 3, 5):
            expected = enumeration.optimum(case, temperature, "tree")
            assert_close(result.value[example], expected.value[0])
            assert_close(result.unary[example, : case.graph.num_nodes], expected.unary[0])
            assert result.gap[example] == 0


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize("penalty", [1e3, 1e9])
def test_a_shared_table_with_penalties_is_judged_by_each_example(options, penalty):
    table = torch.tensor([[-penalty, 0.3], [0.5, -penalty]], dtype=torch.float64)
    batch = replace(Batch.random([ring(3), TREE, ring(4), Graph.grid(3, 3)], 2), pairwise=table)
    assert_equals_calls_alone(batch, **{"max_iter": 50, **options})


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize("constraints", [None, [gspen.Count([0, 1], state=1, at_most=0)]])
def test_potts_weights_and_counts_take_a_list(options, constraints):
    batch = Batch.random(MIXED)
    weights = batch.pairwise[..., 0, 0]
    options = {"constraints": constraints, **options}
    result = gspen.infer(MIXED, batch.unary, gspen.Potts(weights), **options)
    alone = [
        gspen.infer(case.graph, case.unary, gspen.Potts(case.pairwise[..., 0, 0]), **options)
        for case in batch
    ]
    for name in ("labels", "value", "unary"):
        assert_close(getattr(result, name), padded([getattr(single, name) for single in alone]))


@pytest.mark.parametrize("oracle", ["lp", "ilp", "exact"])
def test_every_oracle_takes_a_list(oracle):
    assert_equals_calls_alone(Batch.random(MIXED, masks=True), temperature=0, oracle=oracle)


@pytest.mark.parametrize("energy", [smoothness, edge_energy])
@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {}, {"entropy": "regions"}, {"solver": "mirror-descent"}],
    ids=str,
)
def test_solvers_treat_each_example_as_if_alone(energy, options):
    batch = Batch.random(MIXED, masks=True)
    assert_equals_calls_alone(batch, energy=energy, max_iter=6, **options)


@pytest.mark.parametrize("energy", [None, smoothness])
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0, "margin": 1.0}, {"loss": "marginal", "entropy": "bethe"}],
    ids=str,
)
def test_losses_and_their_gradients_equal_calls_alone(energy, options):
    batch = Batch.random(MIXED).tracked()
    labels = torch.randint(3, (6, 6), generator=torch.Generator().manual_seed(0))
    labels[::3, 1] = -100
    labels[batch.unary[..., 0].isnan()] = 99
    options = {"energy": energy, "max_iter": 4, **options}
    layer = gspen.GSPEN(**options)
    losses = layer.loss(batch.unary, batch.pairwise, labels, reduction="none", graph=MIXED)
    alone = padded(
        [
            case.loss(labels[example, None, : case.graph.num_nodes], **options)
            for example, case in enumerate(batch)
        ]
    )
    assert_close(losses, alone)
    assert_close(batch.gradients(losses.sum()), batch.gradients(alone.sum()))


@KINDS
@pytest.mark.parametrize("entropy", [None, "tree", "regions"])
def test_plain_torch_agrees_with_the_kernels(graphs, entropy):
    batch = Batch.random(graphs, masks=True).tracked()
    answers = []
    for compiled in (True, False):
        inputs = batch.unary, batch.pairwise, batch.mask, batch.edge_mask
        scores, polytope = check_inputs(graphs, *inputs)
        oracle = Oracle(polytope, entropy or "tree", Limits(tol=1e-9), compiled)
        if entropy is None:
            vertex = oracle.best(scores)
            answers.append((vertex.labels, vertex.value, vertex.bound))
        else:
            value, unary, pairwise = oracle.marginals(scores, 1.5, edges=True)[:3]
            gradients = batch.gradients(value.sum() + unary.square().sum())
            answers.append((value, unary, pairwise, gradients))
    assert_close(*answers, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("options", [{"temperature": 0}, {"entropy": "bethe", "max_iter": 90}])
def test_both_kinds_of_kernel_take_the_same_steps_on_frustrated_graphs(options):
    batch = Batch.random([Graph.complete(9)] * 12, states=4)
    batch = replace(batch, unary=batch.unary.float(), pairwise=6 * batch.pairwise.float())
    by_states = batch.infer(**options)
    by_examples = gspen.infer(batch.graphs[0], batch.unary, batch.pairwise, **options)
    assert by_examples.iterations.max() > 2 * PATIENCE
    for name in ("labels", "value", "gap", "unary"):
        assert_close(getattr(by_states, name), getattr(by_examples, name), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_one_large_graph_gives_what_it_does_in_a_full_batch(options):
    generator = torch.Generator().manual_seed(0)
    graph, _ = Graph.from_edge_index(torch.randint(600, (2, 900), generator=generator), 600)
    unary = torch.randn(8, 600, 7, generator=generator, dtype=torch.float64)
    table = torch.randn(7, 7, generator=generator, dtype=torch.float64).requires_grad_()
    assert bridge.one_at_a_time(Polytope(graph), unary[:1].shape)
    assert not bridge.one_at_a_time(Polytope(graph), unary.shape)
    answers = []
    for scores in (unary[:1], unary):
        result = gspen.infer(graph, scores, table, **{"max_iter": 30, **options})
        gradient = torch.autograd.grad(result.value[0] + result.unary[0].square().sum(), table)
        answers.append((result.value[0], result.unary[0], result.gap[0], gradient))
    assert_close(*answers)


def test_an_energy_reads_the_edges_of_a_shared_graph_too():
    seen = []

    def energy(beliefs, scores):
        seen.append((beliefs.edges[:2].tolist(), scores.edge_mask[:2].tolist()))
        return beliefs.unary.sum((1, 2))

    mask = torch.tensor([[True, True, True], [True, True, False]])
    with torch.inference_mode():
        gspen.infer(Graph.star(3), torch.zeros(2, 3, 2), energy=energy, mask=mask, temperature=0)
    assert seen
    assert all(view == ([[[0, 1], [0, 2]]] * 2, [[True, True], [True, False]]) for view in seen)


def test_a_layer_takes_its_own_list_or_the_one_in_the_call():
    batch = Batch.random(MIXED)
    expected = batch.infer().value
    assert_close(gspen.GSPEN(MIXED)(batch.unary, batch.pairwise).value, expected)
    assert_close(gspen.GSPEN(TREE)(batch.unary, batch.pairwise, graph=MIXED).value, expected)
    assert "6 graphs of up to 6 nodes and 10 edges" in repr(gspen.GSPEN(MIXED))
    with pytest.raises(InputError, match="no graph, so each call needs graph="):
        gspen.GSPEN()(batch.unary, batch.pairwise)


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_an_empty_list_gives_an_empty_result(options):
    result = gspen.infer([], torch.zeros(0, 4, 3), torch.zeros(0, 5, 3, 3), **options)
    assert result.labels.shape == (0, 4)
    assert result.pairwise.shape == (0, 5, 3, 3)


@pytest.mark.parametrize(
    ("graphs", "unary", "pairwise", "message"),
    [
        ([TREE, "x"], (2, 5, 3), None, "graph of example 1 must be a gspen.Graph; got str"),
        ([TREE, HOUSE], (3, 5, 3), None, "example 2 has no graph"),
        ([TREE, HOUSE], (1, 5, 3), None, "example 1 has no scores"),
        ([TREE, HOUSE], (10, 3), None, r"shape \[2, 5, states\]"),
        ([TREE, ring(6)], (2, 5, 3), None, "example 1 has 6 nodes.*unary has scores for 5"),
        ([TREE, HOUSE], (2, 5, 3), (2, 4, 3, 3), "example 1 has 6 edges.*has scores for 4"),
        ([HOUSE, TREE], (2, 5, 3), (2, 12, 3, 3), "example 0 has 6 edges.*has scores for 12"),
    ],
)
def test_shapes_that_do_not_fit_name_the_example_and_the_cause(graphs, unary, pairwise, message):
    with pytest.raises(InputError, match=message):
        gspen.infer(graphs, torch.zeros(unary), pairwise and torch.zeros(pairwise))


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("example", [4, 5])
def test_errors_count_the_examples_of_the_whole_batch(example, temperature):
    batch = Batch.random(MIXED)
    batch.pairwise[example, 0] = -math.inf
    with pytest.raises(InputError, match=f"example {example} has no legal labelling"):
        batch.infer(temperature=temperature)
