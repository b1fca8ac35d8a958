"""Memory is linear in the labels, and what is past the limits is refused."""

import gc
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from scipy import sparse, special

import gspen
from gspen.cli import main
from gspen.decisions.expected_f1 import ExpectedF1Decoder
from gspen.energies.labels import Cooccurrence, LowRankCooccurrence
from gspen.errors import InputError
from gspen.formats import Dataset
from gspen.regions import UNKNOWN, View
from gspen.rows import report
from gspen.rows.labels import as_label_sets, as_rules
from tests.problems import assert_close, randomised

X = np.random.default_rng(0).normal(size=(20, 3))
SCORES = gspen.Stage(part="scores", hidden=(4,), epochs=1)
QUICK = gspen.Recipe(
    stages=(
        SCORES,
        gspen.Stage(part="edges", network="association", epochs=1),
        gspen.Stage(part="energy", network="cooccurrence", loss="marginal", max_iter=2, epochs=1),
    ),
    selective=False,
)
ANY_ENERGY = gspen.Recipe(stages=(*QUICK.stages[:2], gspen.Stage(part="energy", epochs=1)))
QUADRATIC = gspen.Recipe(stages=(SCORES, gspen.Stage(part="energy", network="quadratic")))


def rare_labels(count, rows=20):
    return np.random.default_rng(0).random((rows, count)) < 0.02


def peak_memory(function, *arguments):
    """In bytes. It counts arrays, but not tensors."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def learn_graphs(count):
    gspen.Graph.chow_liu(rare_labels(count))
    gspen.Graph.strongest_pairs(rare_labels(count), 10)


def obey_a_chain_of_rules(count):
    half = count // 2
    listed = [("implies", label, label + 1) for label in range(half - 1)]
    listed += [("excludes", half - 1, label) for label in range(half, count)]
    rules = as_rules(listed, list(map(str, range(count))))
    known = np.where(np.eye(1, count), 1, -100).astype(np.int8)
    assert rules.close(known).sum() == half


def decode_a_set_of_every_label(count):
    probabilities = np.full((2, count), 0.9)
    decoder = ExpectedF1Decoder(count, count, np.array([0.0, 1]), np.zeros(count), 1.0)
    sizes = decoder.inverse_sizes(probabilities)
    assert decoder.decode(probabilities, sizes, probabilities > 0).all()


@pytest.mark.parametrize("work", [learn_graphs, obey_a_chain_of_rules, decode_a_set_of_every_label])
def test_four_times_the_labels_take_about_four_times_the_memory(work):
    work(200)  # Imports and caches are not counted.
    assert peak_memory(work, 1600) < 6 * peak_memory(work, 400)


def test_a_model_and_all_that_uses_it_grow_linearly(tmp_path):
    def use(count):
        y = rare_labels(count).astype(int)
        rules = [("implies", 0, 1)]
        y[:, 1] |= y[:, 0]
        fitted = gspen.MultiLabelClassifier(recipe=QUICK, rules=rules, random_state=0).fit(X, y)
        fitted.save(tmp_path / f"{count}.gspen")
        loaded = gspen.load(tmp_path / f"{count}.gspen")
        np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
        assert loaded.explain(X)["energy"].any()
        loaded.score(X, y)

    use(10)
    assert peak_memory(use, 3300) < 4.5 * peak_memory(use, 1100)
    small, large = ((tmp_path / f"{count}.gspen").stat().st_size for count in (1100, 3300))
    assert large < 3.5 * small


@pytest.mark.parametrize("metric", ["f1", "exact_match"])
@pytest.mark.parametrize("recipe", [QUICK, ANY_ENERGY])
def test_a_batch_s_tensors_do_not_wait_for_the_garbage_collector(recipe, metric):
    """It counts objects, so gigabytes of large tensors could pile up before it ran."""
    classifier = gspen.MultiLabelClassifier(recipe=recipe, metric=metric)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        classifier.fit(X, rare_labels(50)).predict(X)
        gc.collect()
        assert not [each for each in gc.garbage if type(each) is View]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_the_report_seeks_the_energy_s_ties_among_the_likeliest_labels(monkeypatch):
    y = np.random.default_rng(0).random((20, 6)) < 0.5
    pipeline = gspen.MultiLabelClassifier(recipe=QUICK, random_state=0).fit(X, y)._fitted
    with torch.no_grad():
        pipeline.model.energy.coupling.fill_(-1)
    monkeypatch.setattr(report, "_MAX_PROBED", 2)
    data = Dataset(X, y.astype(int), list("012345"), list("abc"), None, "y", list("abc"), {})
    (pair,) = report.LabelSetReport(pipeline, data).energy_ties().pairs
    likeliest = np.argsort(pipeline.predict_proba(X).mean(0))[-2:]
    assert pair.names == sorted(map(str, likeliest))
    assert pair.strength == pytest.approx(-1, abs=1e-4)


def test_the_low_rank_energy_is_the_full_one_with_the_products_of_its_factors():
    torch.manual_seed(0)
    low, full = randomised(LowRankCooccurrence(7, 2).double()), Cooccurrence(7).double()
    factors = {"coupling": low.coupling, "mixing": low.mixing}
    weights = {name: low.embedding @ factor / 2 for name, factor in factors.items()}
    full.load_state_dict({**weights, "shared": low.shared})
    unary = torch.randn(2, 3, 7, 2).double()
    beliefs, scores = (View(table, None, None, None) for table in (unary[0].softmax(2), unary[1]))
    assert_close(low(beliefs, scores), full(beliefs, scores))


@pytest.mark.parametrize("count", [1, 2, 128, 129, 700])
def test_the_search_over_lengths_finds_what_trying_each_does(count):
    random = np.random.default_rng(count)
    chances = special.expit(random.normal(size=(20, 1)) + 3 * random.normal(size=(20, count)))
    sizes = 1 + chances.sum(1, keepdims=True) - chances
    decoder = ExpectedF1Decoder(1.0, count, np.array([0.0, 1]), np.zeros(count), 0.0)
    chosen = decoder.decode(chances, 1 / (1 + sizes), chances > 0)
    reached = (2 * chances * chosen / (chosen.sum(1, keepdims=True) + sizes)).sum(1)
    by_length = [np.sort(2 * chances / (k + sizes))[:, -k:].sum(1) for k in range(1, count + 1)]
    np.testing.assert_allclose(reached, np.max(by_length, 0))


def test_a_contradiction_is_found_among_thousands_of_labels():
    listed = [("implies", 2500, 70), ("implies", 2500, 1100), ("excludes", 1100, 70)]
    with pytest.raises(InputError, match="never allow label '2500'"):
        as_rules(listed, list(map(str, range(3000))))


def test_sparse_labels_take_little_more_than_a_byte_each(monkeypatch):
    monkeypatch.setattr("gspen.matrices._ENTRIES_PER_CHUNK", 10_000)
    y = sparse.lil_array(rare_labels(2000, rows=500), dtype=float)
    y[499, 7] = np.nan
    y = y.tocoo()
    assert peak_memory(as_label_sets, y, "y") < 2 * 500 * 2000
    expected = np.nan_to_num(y.toarray(), nan=UNKNOWN)
    np.testing.assert_array_equal(as_label_sets(y, "y")[0], expected)
    with pytest.raises(InputError, match=r"y\[499, 7\] is 2"):
        as_label_sets(np.nan_to_num(y.toarray(), nan=2), "y")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (sparse.coo_array((20, 10**9)), "1,000,000,000 labels; the limit is 100,000"),
        (sparse.coo_array((10**10, 50)), "rows × labels is 1,000,000,000"),
        (np.broadcast_to(0, (10**6, 10**5)), "give at most 10,000 rows"),
        ([[f"{row}-{k}" for k in range(5001)] for row in range(20)], "100,020 labels"),
        ([[f"tag {row}"] for row in range(40_000)], "40,000 rows, for 40,000 labels"),
    ],
)
def test_too_many_labels_are_refused_before_they_are_held(y, message):
    with pytest.raises(InputError, match=message):
        gspen.MultiLabelClassifier().fit(X, y)


def test_too_many_predictions_at_once_are_refused(monkeypatch):
    fitted = gspen.MultiLabelClassifier(recipe=QUICK, model="unary").fit(X, rare_labels(50))
    monkeypatch.setattr("gspen.rows.sizes.MAX_LABEL_CELLS", 500)
    assert fitted.predict(X[:10]).shape == (10, 50)
    for method in (fitted.predict, fitted.predict_proba, fitted.explain):
        with pytest.raises(InputError, match="X has 11 rows, for 50 labels"):
            method(X[:11])


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"recipe": "paper-tagging"}, "complete graph"),
        ({"recipe": QUADRATIC, "model": "spen"}, "quadratic energy"),
    ],
)
def test_a_recipe_that_joins_every_pair_refuses_many_labels(settings, part):
    with pytest.raises(InputError, match=f"{part} joins every pair .* 1,000 labels"):
        gspen.MultiLabelClassifier(**settings).fit(X, rare_labels(1001))


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_a_command_that_runs_out_of_memory_says_so_in_a_line(allocate, monkeypatch, capsys):
    monkeypatch.setattr("gspen.cli.commands.evaluate", lambda *_: allocate(10**17))
    monkeypatch.setattr(sys, "argv", ["gspen", "evaluate", "model.gspen", "data.csv"])
    with warnings.catch_warnings(), pytest.raises(SystemExit, match="1"):
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")
