import copy
import itertools
import math
import pickle
from collections import Counter
from functools import partial

import pytest
import torch
import torchcrf

from gspen import CRF, energies
from gspen.errors import InputError
from gspen.layers.crf_eager import EagerCRF
from gspen.oracles import chain
from tests.problems import assert_close, gradients, noise_like, randomised

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
both_orders = pytest.mark.parametrize("batch_first", [True, False])


@pytest.fixture(params=["short way", "general way"])
def either_way(request, monkeypatch):
    if request.param == "general way":
        monkeypatch.setattr(chain, "decode", lambda *_: None)
        monkeypatch.setattr(chain, "best_tags", lambda *_: None)
        monkeypatch.setattr(chain, "log_likelihood", lambda *_: None)


def layer(tags=4, **options):
    return randomised(CRF(tags, True, **options), scale=1.0)


def batch(size=5, length=6, tags=4, seed=0, scale=1.0):
    """Emissions, tags and a mask that pads on the right, batch first."""
    random = torch.Generator().manual_seed(seed)
    emissions = scale * torch.randn(size, length, tags, generator=random).double()
    lengths = torch.randint(1, length + 1, (size, 1), generator=random)
    labels = torch.randint(tags, (size, length), generator=random)
    return emissions, labels, torch.arange(length) < lengths


def paths(crf, emissions, keep=lambda path: True):
    """Each path of one sequence `[T, K]` that `keep` accepts, with its log-probability."""
    scores = {}
    for path in filter(keep, itertools.product(range(crf.num_tags), repeat=len(emissions))):
        score = crf.start_transitions[path[0]] + crf.end_transitions[path[-1]]
        score = score + sum(crf.transitions[move] for move in itertools.pairwise(path))
        scores[path] = score + emissions[range(len(path)), path].sum()
    total = torch.stack(list(scores.values())).logsumexp(0)
    return {path: score - total for path, score in scores.items() if score > -math.inf}


def marginals_of(log_probabilities, tags):
    one_hot = torch.eye(tags, dtype=torch.float64)
    return sum(one_hot[list(path)] * log.exp() for path, log in log_probabilities.items())


@pytest.mark.usefixtures("either_way")
@both_orders
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
@pytest.mark.parametrize("tags", [1, 2, 5, 16, 17, 40])
@pytest.mark.parametrize("scale", [1, 10, 100])
def test_it_agrees_with_pytorch_crf(batch_first, dtype, tags, scale):
    peer, crf = randomised(torchcrf.CRF(tags, batch_first), scale / 2), CRF(tags, batch_first)
    crf.to(dtype).load_state_dict(peer.state_dict())
    emissions, labels, mask = batch(7, 70, tags, seed=tags, scale=scale)
    if not batch_first:
        emissions, labels, mask = (tensor.transpose(0, 1) for tensor in (emissions, labels, mask))
    converted = emissions.to(dtype).requires_grad_()
    emissions.requires_grad_()
    tol = (500 + 20 * scale) * (1e-6 if dtype == torch.float32 else 1e-13)  # Sums of 500 terms.

    assert crf.decode(converted, mask) == peer.decode(emissions, mask)
    for reduction in ("sum", "mean", "token_mean", "none"):
        actual, expected = (
            crf(converted, labels, mask, reduction),
            peer(emissions, labels, mask, reduction),
        )
        assert actual.dtype == dtype
        assert_close(actual, expected, tol)
        seed = noise_like(expected)
        if reduction in ("mean", "none"):
            assert_close(
                gradients(actual * seed, [converted, *crf.parameters()]),
                gradients(expected * seed, [emissions, *peer.parameters()]),
                tol,
            )


@both_orders
@pytest.mark.parametrize("reduction", ["token_mean", "none"])
def test_each_backward_pass_through_one_graph_is_right(batch_first, reduction):
    peer, crf = randomised(torchcrf.CRF(4, batch_first)), CRF(4, batch_first).double()
    crf.load_state_dict(peer.state_dict())
    emissions, tags, mask = (x if batch_first else x.transpose(0, 1) for x in batch(3, 150))
    emissions.requires_grad_()
    values = [layer(emissions, tags, mask, reduction) for layer in (crf, peer)]
    passes = [
        [
            torch.autograd.grad(value, [emissions, *layer.parameters()], seed, retain_graph=True)
            for seed in (noise_like(value, 1), noise_like(value, 2), torch.ones_like(value))
        ]
        for value, layer in zip(values, (crf, peer), strict=True)
    ]
    assert_close(*passes)


@both_orders
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_backward_pass_takes_a_batch_of_seeds(batch_first, reduction):
    peer, crf = randomised(torchcrf.CRF(4, batch_first)), CRF(4, batch_first).double()
    crf.load_state_dict(peer.state_dict())
    emissions, tags, mask = (x if batch_first else x.transpose(0, 1) for x in batch())
    emissions.requires_grad_()
    results = []
    for module in (crf, peer):
        value, inputs = module(emissions, tags, mask, reduction), [emissions, *module.parameters()]
        seeds = torch.stack([noise_like(value, 1), noise_like(value, 2)])
        backward = partial(torch.autograd.grad, value, inputs, retain_graph=True)
        results.append([backward(seeds, is_grads_batched=True), torch.vmap(backward)(seeds)])
    assert_close(*results)


def test_a_vectorised_jacobian_of_the_marginals_is_that_of_a_loop():
    jacobian = partial(torch.autograd.functional.jacobian, layer().marginals, batch(2, 3)[0])
    assert_close(jacobian(vectorize=True), jacobian())


def test_a_nan_that_appears_between_backward_passes_is_an_error():
    crf, (emissions, tags, _) = layer(), batch()
    value = crf(emissions, tags)
    value.backward(retain_graph=True)
    crf.transitions.data[0, 0] = math.nan
    with pytest.raises(RuntimeError, match="changed between backward passes"):
        value.backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
def test_a_sum_of_likelihoods_that_overflows_is_minus_infinity(dtype):
    emissions = torch.zeros(2, 1, 4, dtype=dtype)
    emissions[..., 0] = torch.finfo(dtype).min
    assert CRF(4, True)(emissions, torch.zeros(2, 1, dtype=torch.long)) == -math.inf


def test_parameters_of_the_wrong_shape_are_never_read():
    crf, (emissions, tags, _) = layer(), batch()
    crf.end_transitions = torch.nn.Parameter(torch.zeros(3).double())
    for call in (lambda: crf(emissions, tags), lambda: crf.decode(emissions)):
        with pytest.raises(InputError, match=r"must have shape \[4\].*got \[4\], \[3\]"):
            call()


@pytest.mark.parametrize("size", [3, 9])
def test_parameters_that_do_not_fit_the_scheme_are_an_error(size):
    crf = CRF(5, True, tag_names=BIO, scheme="BIO")
    for name, parameter in CRF(size).named_parameters():
        setattr(crf, name, parameter)
    with pytest.raises(InputError, match=f"for {size} tags, but scheme BIO has 5"):
        crf.decode(torch.zeros(1, 2, size))


class SquashedCRF(CRF):
    transitions = property(lambda self: self.__getattr__("transitions").tanh())


@pytest.mark.parametrize("way", ["parametrization", "property", "attribute", "buffer"])
def test_what_stands_in_for_the_transitions_is_obeyed(way):
    crf, plain, (emissions, tags, _) = layer(), layer(), batch()
    squashed = crf.transitions.detach().tanh()
    if way == "parametrization":
        torch.nn.utils.parametrize.register_parametrization(crf, "transitions", torch.nn.Tanh())
    elif way == "property":
        crf.__class__ = SquashedCRF
    elif way == "attribute":
        vars(crf)["transitions"] = squashed
    else:
        del crf.transitions
        crf.register_buffer("transitions", squashed)
    plain.transitions.data.tanh_()
    assert_close(crf(emissions, tags), plain(emissions, tags))


@pytest.mark.usefixtures("either_way")
@both_orders
@pytest.mark.parametrize("with_energy", [False, True])
@pytest.mark.parametrize("with_known", [False, True])
def test_best_tags_are_decode_s_in_their_places(batch_first, with_energy, with_known):
    crf = randomised(CRF(4, batch_first, energy=energies.Pooled(4) if with_energy else None))
    emissions, tags, _ = batch()
    mask, known = tags > 0, tags.where(tags == 1, -100) if with_known else None
    mask[0], mask[:, 0] = False, False
    actual = crf.best_tags(emissions, mask, known=known)
    assert actual.dtype == torch.int64
    assert torch.equal(actual == -100, ~mask)
    rows = actual if batch_first else actual.T
    assert [row[row >= 0].tolist() for row in rows] == crf.decode(emissions, mask, known=known)


def test_the_usual_case_takes_the_short_way(monkeypatch):
    monkeypatch.setattr(EagerCRF, "_objective", None)
    crf, (emissions, _, mask) = CRF(5, True, tag_names=BIO, scheme="BIO"), batch(tags=5, scale=5)
    assert len(crf.decode(emissions.float(), mask.long())) == 5
    assert crf(emissions.float(), torch.where(mask, 0, -100), mask.byte()) < 0


def test_the_same_seed_gives_the_same_state_dict_as_pytorch_crf():
    states = []
    for kind in (CRF, torchcrf.CRF):
        torch.manual_seed(0)
        states.append(kind(6).state_dict())
    assert list(states[0]) == list(states[1])
    assert_close(*states, 0)
    assert list(CRF(5, tag_names=BIO, scheme="BIO").state_dict()) == list(states[1])


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("with_energy", [False, True])
@pytest.mark.parametrize("mask", [[0, 1, 1], [1, 0, 1], [1, 1, 0], [0, 1, 0]])
def test_a_masked_position_is_skipped_and_never_read(mask, with_energy):
    crf = layer(energy=energies.Convolutional(4, hidden=8) if with_energy else None)
    mask, (emissions, tags, _) = torch.tensor([mask]).bool(), batch(1, 3)
    short = emissions[mask][None]
    emissions[~mask], tags[~mask] = math.nan, -100
    value = crf(emissions.requires_grad_(), tags, mask)
    assert_close(value, crf(short, tags[mask][None]))
    assert not gradients(value, [emissions])[0][~mask].any()
    assert crf.decode(emissions, mask) == crf.decode(short)
    assert crf.topk(emissions, 3, mask) == crf.topk(short, 3)
    assert_close(crf.marginals(emissions, mask)[mask], crf.marginals(short)[0])
    assert not crf.marginals(emissions, mask)[~mask].any()


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("energy", [None, energies.Convolutional, energies.Pooled])
def test_a_sequence_does_not_depend_on_its_batch(energy):
    crf = randomised(CRF(4, True, energy=energy and energy(4, with_scores=True)))
    emissions, tags, mask = batch(6, 9)
    values, decoded = crf(emissions, tags, mask, "none"), crf.decode(emissions, mask)
    for row, length in enumerate(mask.sum(1)):
        alone = emissions[row : row + 1, :length]
        assert_close(crf(alone, tags[row : row + 1, :length]), values[row])
        assert crf.decode(alone) == [decoded[row]]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("with_energy", [False, True])
@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
def test_nothing_to_tag_gives_empty_results(shape, with_energy):
    crf = layer(energy=energies.Pooled(4) if with_energy else None)
    emissions = torch.zeros(*shape, 4, requires_grad=True)
    tags, mask = torch.zeros(shape, dtype=torch.long), torch.zeros(shape, dtype=torch.bool)
    for reduction in ("sum", "mean", "token_mean"):
        value = crf(emissions, tags, mask, reduction)
        assert value == 0
        assert not any(
            gradient.any() for gradient in gradients(value, [emissions, *crf.parameters()])
        )
    assert crf.decode(emissions, mask) == [[]] * shape[0]
    assert torch.equal(crf.best_tags(emissions, mask), tags - 100)
    assert crf.topk(emissions, 2, mask) == [[([], 0.0)]] * shape[0]
    assert crf.sample(emissions, 2, mask) == [[[], []]] * shape[0]
    assert torch.equal(crf.marginals(emissions, mask), torch.zeros(*shape, 4).double())


@pytest.mark.parametrize("k", [1, 5, 1000])
def test_marginals_and_the_best_paths_match_enumeration(k):
    crf, (emissions, _, mask) = layer(3), batch(6, 4, 3)
    emissions[::2, 0, 1] = -math.inf
    actual, marginals = crf.topk(emissions, k, mask), crf.marginals(emissions, mask)
    for row, length in enumerate(mask.sum(1)):
        every = paths(crf, emissions[row, :length])
        best = sorted(every, key=every.get, reverse=True)[:k]
        assert [tuple(tags) for tags, _ in actual[row]] == best
        assert [log for _, log in actual[row]] == pytest.approx([every[p].item() for p in best])
        assert_close(marginals[row, :length], marginals_of(every, 3))


def test_time_first_marginals_are_shaped_as_the_emissions():
    crf, (emissions, _, mask) = layer(), batch()
    expected, crf.batch_first = crf.marginals(emissions, mask), False
    assert_close(crf.marginals(emissions.transpose(0, 1), mask.T), expected.transpose(0, 1))


def test_samples_follow_the_distribution_and_the_generator():
    crf, (emissions, _, _) = layer(3), batch(2, 3, 3)
    mask, draws = torch.tensor([[1, 1, 1], [1, 0, 1]]).bool(), 20_000
    emissions[0, 1, 2] = -math.inf
    samples, again = (
        crf.sample(emissions, draws, mask, generator=torch.Generator().manual_seed(0))
        for _ in range(2)
    )
    assert samples == again
    for row in range(2):
        every, counts = paths(crf, emissions[row, mask[row]]), Counter(map(tuple, samples[row]))
        assert set(counts) <= set(every)
        assert max(abs(counts[p] / draws - log.exp()) for p, log in every.items()) < 0.015


@pytest.mark.usefixtures("either_way")
def test_an_unreachable_tag_has_no_belief_and_finite_gradients():
    crf, (emissions, tags, mask) = layer(), batch()
    with torch.no_grad():
        crf.transitions[:, 3] = crf.start_transitions[3] = -math.inf
    inputs = [emissions.requires_grad_(), *crf.parameters()]
    marginals = crf.marginals(emissions, mask)
    assert not marginals[..., 3].any()
    for output in (marginals * noise_like(marginals), crf(emissions, tags % 3, mask)):
        assert all(gradient.isfinite().all() for gradient in gradients(output, inputs))
    assert 3 not in itertools.chain(*crf.decode(emissions, mask))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("half_layer", [False, True])
def test_half_precision_is_computed_in_single(half, half_layer):
    crf, (emissions, tags, mask) = layer().to(half if half_layer else torch.float32), batch()
    emissions, single = emissions.to(half).requires_grad_(), copy.deepcopy(crf).float()
    value = crf(emissions, tags, mask)
    assert_close(value, single(emissions.float(), tags, mask), 0)
    assert [gradient.dtype for gradient in gradients(value, [emissions, crf.transitions])] == [
        half,
        crf.transitions.dtype,
    ]
    assert crf.decode(emissions, mask) == single.decode(emissions.float(), mask)


def is_bio(path):
    names = ["O", *(BIO[tag] for tag in path)]
    return all(b[0] != "I" or a[1:] == b[1:] for a, b in itertools.pairwise(names))


@pytest.mark.usefixtures("either_way")
def test_a_scheme_leaves_exactly_the_legal_paths():
    crf, (emissions, _, _) = layer(5, tag_names=BIO, scheme="BIO"), batch(1, 3, 5)
    emissions[0, 0, 1] = emissions[0, 1, 4] = 9  # B-PER I-LOC
    every = paths(crf, emissions[0].requires_grad_(), is_bio)
    assert tuple(crf.decode(emissions)[0]) == max(every, key=every.get)
    assert {tuple(tags) for tags, _ in crf.topk(emissions, 999)[0]} == set(every)
    value = crf(emissions, torch.tensor([[1, 2, 0]]))
    assert_close(value, every[1, 2, 0])
    assert_close(gradients(value, crf.parameters()), gradients(every[1, 2, 0], crf.parameters()))


def test_a_scheme_holds_under_an_energy():
    crf = layer(5, tag_names=BIO, scheme="BIO", energy=energies.Convolutional(5, hidden=8))
    emissions, _, mask = batch(20, 8, 5, scale=4)
    drawn = itertools.chain(*crf.sample(emissions, 5, mask))
    assert all(map(is_bio, [*crf.decode(emissions, mask), *drawn]))


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([0, 0, 2, 0], r"tags\[2, 1\], in example 1, is 'I-PER', which cannot follow 'O' in"),
        ([2, 0, 0, 0], r"tags\[0, 1\], in example 1, is 'I-PER', which cannot begin a sequence"),
    ],
)
def test_illegal_true_tags_are_named(tags, message):
    crf, mask = CRF(5, tag_names=BIO, scheme="BIO"), torch.tensor([[1, 1, 1, 1], [1, 0, 1, 1]])
    with pytest.raises(InputError, match=message):
        crf(torch.zeros(4, 2, 5), torch.tensor([[0] * 4, tags]).T, mask.T)


@pytest.mark.parametrize("as_sets", [False, True])
def test_partly_known_tags_are_marginalised_and_completed(as_sets):
    crf, (emissions, _, _) = layer(3), batch(1, 4, 3)
    known, sets = torch.tensor([[-100, 2, -100, 0]]), [{0, 1, 2}, {2}, {0, 1, 2}, {0}]
    if as_sets:
        sets[2] = {0, 1}
        known = torch.tensor([[[tag in allowed for tag in range(3)] for allowed in sets]])

    def agrees(path):
        return all(tag in allowed for tag, allowed in zip(path, sets, strict=True))

    every, given = paths(crf, emissions[0]), paths(crf, emissions[0], agrees)
    assert_close(crf(emissions, known), torch.stack([every[p] for p in given]).logsumexp(0))
    assert tuple(crf.decode(emissions, known=known)[0]) == max(given, key=given.get)
    assert_close(crf.marginals(emissions, known=known)[0], marginals_of(given, 3))
    assert {tuple(tags) for tags, _ in crf.topk(emissions, 99, known=known)[0]} == set(given)
    assert all(map(agrees, crf.sample(emissions, 50, known=known)[0]))
    beliefs = marginals_of(every, 3)
    expected = sum(beliefs[step, list(allowed)].sum().log() for step, allowed in enumerate(sets))
    assert_close(layer(3, loss="marginal")(emissions, known), expected)


@pytest.mark.parametrize("reduction", ["sum", "mean", "token_mean"])
def test_a_weight_counts_a_sequence_that_many_times(reduction):
    crf, data = layer(), batch(3)
    repeated = (tensor[[0, 0, 2]] for tensor in data)
    assert_close(crf(*data, reduction, weights=[2, 0, 1]), crf(*repeated, reduction))


@pytest.mark.parametrize(("costs", "share"), [(None, 0.01), ([1, 99], 0.5)])
def test_costs_make_a_rare_tag_count_as_a_common_one(costs, share):
    crf, tags = CRF(2, True), (torch.arange(100) == 0).long()[:, None]
    optimizer = torch.optim.LBFGS(crf.parameters(), line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        (value := -crf(torch.zeros(100, 1, 2), tags, costs=costs)).backward()
        return value

    optimizer.step(loss)
    assert crf.marginals(torch.zeros(1, 1, 2))[0, 0, 1].item() == pytest.approx(share, rel=0.01)


@pytest.mark.parametrize("energy", [energies.Convolutional, energies.Pooled])
def test_a_fresh_energy_changes_nothing_but_gets_a_gradient(energy):
    plain, (emissions, tags, mask) = layer(), batch()
    crf = CRF(4, True, energy=energy(4)).double()
    crf.load_state_dict(plain.state_dict(), strict=False)
    value = crf(emissions, tags, mask)
    assert_close(value, plain(emissions, tags, mask))
    assert_close(crf.marginals(emissions, mask), plain.marginals(emissions, mask))
    assert crf.decode(emissions, mask) == plain.decode(emissions, mask)
    assert gradients(value, [crf.energy.output])[0].any()


def test_a_linear_energy_acts_as_more_emissions():
    bonus, (emissions, tags, mask) = torch.tensor([2.0, -1, 0, 1]).double(), batch()
    crf, plain = layer(energy=lambda beliefs, _: (beliefs.unary @ bonus).sum(1)), layer()
    assert_close(crf(emissions, tags, mask), plain(emissions + bonus, tags, mask), 1e-7)
    assert crf.decode(emissions, mask) == plain.decode(emissions + bonus, mask)
    assert crf.topk(emissions, 2, mask)[0] == [
        (tags, pytest.approx(log)) for tags, log in plain.topk(emissions + bonus, 2, mask)[0]
    ]


def test_reset_restores_the_energy_but_construction_leaves_it():
    energy = randomised(energies.Pooled(4))
    crf = CRF(4, energy=energy)
    assert energy.output.any()
    with torch.no_grad():
        for parameter in crf.parameters():
            parameter.fill_(math.nan)
    with pytest.raises(InputError, match=r"start_transitions\[0\] is NaN.*reset_parameters"):
        crf.decode(torch.zeros(2, 1, 4))
    crf.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in crf.parameters())
    assert not energy.output.any()


def test_the_backward_pass_does_not_read_inputs_that_were_reused():
    crf, (emissions, tags, mask) = layer(), batch()
    expected = gradients(crf(emissions, tags, mask), crf.parameters())
    value = crf(emissions, tags, mask)
    for tensor in (emissions, tags, mask):
        tensor.zero_()
    assert_close(gradients(value, crf.parameters()), expected, 0)


@pytest.mark.parametrize("with_energy", [False, True])
def test_a_hundred_thousand_positions_are_right(with_energy):
    # With the same score for staying in any tag, each move is an independent choice.
    length, stay = 100_000, 1.25
    crf = CRF(3, True, energy=energies.Convolutional(3, hidden=4) if with_energy else None)
    zero = torch.zeros(3)
    state = {"transitions": stay * torch.eye(3), "start_transitions": zero, "end_transitions": zero}
    crf.load_state_dict(state, strict=False)
    emissions = torch.full((1, length, 3), 50.0)
    value = crf(emissions, torch.zeros(1, length, dtype=torch.long))
    chance = math.exp(stay) / (math.exp(stay) + 2)
    assert value.item() == pytest.approx((length - 1) * math.log(chance) - math.log(3), rel=2e-5)
    by_move = gradients(value, [crf.transitions])[0] / (length - 1)
    assert_close(by_move.diagonal(), torch.tensor([1.0, 0, 0]) - chance / 3, 1e-5)
    assert_close(crf.marginals(emissions), torch.full_like(emissions, 1 / 3), 1e-5)
    emissions[0, -1, 2] += 0.01
    assert crf.decode(emissions) == [[2] * length]


def test_it_survives_pickle():
    crf = layer(5, tag_names=BIO, scheme="BIO", energy=energies.Pooled(5))
    emissions = batch(tags=5)[0]
    assert pickle.loads(pickle.dumps(crf)).decode(emissions) == crf.decode(emissions)


def spoiled(tensor, value):
    tensor = tensor.clone()
    tensor[1, 2] = value
    return tensor


ZEROS, TAGS = torch.zeros(2, 3, 4), torch.zeros(2, 3, dtype=torch.long)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tags": spoiled(TAGS, 4)}, r"tags\[1, 2\] is 4; .* from 0 to 3"),
        ({"tags": spoiled(TAGS, -1)}, r"tags\[1, 2\] is -1"),
        ({"tags": spoiled(TAGS.float(), 0.5)}, r"tags\[1, 2\] is 0.5"),
        ({"tags": TAGS.T}, r"tags must have shape \[2, 3\]; got \[3, 2\]"),
        ({"tags": ZEROS}, "must be boolean"),
        ({"tags": spoiled(ZEROS == 0, False)}, r"tags\[1, 2\] leaves no tag possible"),
        ({"emissions": spoiled(ZEROS, math.nan)}, r"emissions\[1, 2, 0\] is NaN"),
        ({"emissions": spoiled(ZEROS, math.inf)}, r"emissions\[1, 2, 0\] is \+inf"),
        ({"emissions": spoiled(ZEROS, -math.inf)}, "example 2 are forbidden"),
        ({"emissions": ZEROS[..., :3]}, r"shape \[length, batch, 4\]; got \[2, 3, 3\]"),
        ({"emissions": ZEROS.long()}, "floating-point"),
        ({"mask": spoiled(TAGS, 2)}, r"mask\[1, 2\] is 2"),
        ({"mask": TAGS.T}, r"mask must have shape \[2, 3\]"),
        ({"weights": [1, -1, 1]}, r"weights\[1\] is -1"),
        ({"costs": [1, 1, 0, 1]}, r"costs\[2\] is 0"),
        ({"reduction": "max"}, "reduction must be one of"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        CRF(4)(**{"emissions": ZEROS, "tags": TAGS, **changes})


@pytest.mark.parametrize(
    ("value", "message"), [(math.nan, r"emissions\[1, 2, 0\]"), (-math.inf, "example 2 has no")]
)
def test_bad_emissions_are_never_decoded(value, message):
    with pytest.raises(InputError, match=message):
        CRF(4).decode(spoiled(ZEROS, value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "BIO"}, "needs tag_names"),
        ({"tag_names": BIO[:3]}, "3 names, but num_tags is 5"),
        ({"tag_names": dict(enumerate(BIO))}, "list of strings"),
        ({"tag_names": [*BIO[:4], "S-LOC"], "scheme": "BIO"}, "'S-LOC' does not belong"),
        ({"loss": "hinge"}, "loss must be one of"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        CRF(5, **options)
