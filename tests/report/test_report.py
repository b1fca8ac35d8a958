import csv
import json
from html.parser import HTMLParser
from itertools import combinations, product
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from scipy import special, stats
from seqeval.metrics import classification_report
from sklearn.metrics import f1_score, precision_recall_curve
from typer.testing import CliRunner

import gspen
from gspen import Graph, MultiLabelClassifier, SequenceTagger
from gspen.cli.app import app
from gspen.report import performance, plots, structure, trade_offs
from tests.corpora import news, sentences_of, token_recipe, write_news
from tests.toys import chain_recipe, recipe, sentences, twins, write_arff

NASTY = ["<script>alert(1)</script>", '"><img src=x onerror=y>', "$a^$ & \\b", "東京"]
SECTIONS = 9


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.rows, self.text, self._cell = [], [], [], "", False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        self.rows += [[]] * (tag == "tr")
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._cell = True

    def handle_endtag(self, tag):
        self._cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._cell:
            self.rows[-1][-1] += data

    def row(self, first):
        return next(row for row in self.rows if row[0] == first)


def reported(estimator, data):
    estimator.save(model := data.with_name("model"))
    words = ["report", str(model), str(data), "--out", str(out := data.with_name("page.html"))]
    CliRunner().invoke(app, words, catch_exceptions=False)
    page = Page(out.read_text(encoding="utf-8"))
    assert page.tags.count("section") == SECTIONS
    assert all(url.startswith(("#", "data:image/")) for url in page.addresses)
    return page


def test_a_classifiers_figures_are_right_and_its_users_text_stays_text(tmp_path):
    X, y = twins(200)
    texts = [" ".join([*(f"w{n}" for n in np.flatnonzero(row > 0)), NASTY[0]]) for row in X]
    sets = [np.compress(row, NASTY).tolist() for row in y]
    with (data := tmp_path / "data.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("text", "labels"), *zip(texts, map(json.dumps, sets), strict=True)]
        )
    brief = recipe(edges={"epochs": 10})
    fitted = MultiLabelClassifier(recipe=brief, random_state=0).fit(texts, sets)
    page, predicted = reported(fitted, data), fitted.predict(texts)

    assert "script" not in page.tags
    for column, name in enumerate(fitted.label_names_):
        expected = f1_score([name in labels for labels in sets], predicted[:, column])
        assert page.row(name)[-1] == f"{expected:.3f}"
    assert page.row("+ energy")[1].startswith(f"{fitted.score(texts, sets):.4f}")
    strongest = page.rows[page.rows.index(["first", "second", "strength"]) + 1]
    assert set(strongest[:2]) == set(NASTY[:2])  # The twins.


def test_a_taggers_tokens_and_tags_stay_text(tmp_path):
    X = [NASTY[start:] + NASTY[:start] for start in range(4)] * 5
    fitted = SequenceTagger(recipe=token_recipe(), random_state=0).fit(X, X)
    lines = [json.dumps({"tokens": tokens, "tags": tokens[::-1]}) for tokens in X]
    (data := tmp_path / "data.jsonl").write_text("\n".join(lines))
    page = reported(fitted, data)
    assert {"mark", "circle"} <= set(page.tags)  # They are quoted, and drawn.
    assert "script" not in page.tags
    assert [page.row(tag)[1] for tag in NASTY] == ["20"] * 4


def test_a_taggers_figures_are_seqevals(tmp_path):
    fitted, (X, y) = SequenceTagger(recipe=token_recipe(), random_state=0).fit(*news()), news(20, 1)
    write_news(tmp_path / "data.conll", 20, 1)
    page = reported(fitted, tmp_path / "data.conll")
    expected = classification_report(*map(sentences_of, (y, fitted.predict(X))), output_dict=True)
    for kind in ("LOC", "PER"):
        shares = [f"{expected[kind][name]:.3f}" for name in ("precision", "recall", "f1-score")]
        assert page.row(kind) == [kind, str(expected[kind]["support"]), *shares]
    assert "mark" in page.tags


@pytest.mark.parametrize("model", ["unary", "nlstruct", "dvn"])
def test_other_models_have_a_report_even_with_unknown_labels(model, tmp_path):
    X, y = twins(40)
    brief = recipe(graph="complete", edges={"entropy": "bethe"}, energy={"learning_rate": 0.01})
    fitted = MultiLabelClassifier(model=model, recipe=brief, random_state=0).fit(X, y)
    write_arff(data := tmp_path / "data.arff", X, np.where(X > 1, np.nan, y))
    data.write_text(data.read_text().replace("nan", "?"))
    assert f"A {model} model" in reported(fitted, data).text


def test_a_tagger_of_arrays_has_a_report(tmp_path):
    X, y = sentences(30)
    np.savez(
        data := tmp_path / "data.npz",
        features=np.concatenate(X),
        labels=np.concatenate(y),
        lengths=list(map(len, y)),
    )
    page = reported(SequenceTagger(recipe=chain_recipe(), random_state=0).fit(X, y), data)
    assert page.row("a")[1] == str(np.concatenate(y).tolist().count("a"))


def test_the_trade_offs_are_those_of_scikit_learn(monkeypatch):
    rng = np.random.default_rng(0)
    confidences = rng.random(300).round(2)
    claims = trade_offs.Claims(confidences, rng.random(300) < confidences)
    monkeypatch.setattr(plots, "trade_offs", lambda *curves: curves)
    num_true = claims.right.sum()
    measured = trade_offs.measure_trade_offs(claims, trade_offs.Counts(30, num_true, 40), claims)
    curve, answered = measured.plot
    precisions, recalls, thresholds = precision_recall_curve(claims.right, confidences)
    np.testing.assert_allclose([curve.x, curve.y], [recalls[-2::-1], precisions[-2::-1]])
    assert curve.point == (30 / num_true, 0.75)
    np.testing.assert_allclose(answered.x, (confidences >= thresholds[::-1, None]).mean(1))


def test_the_table_of_answers_is_that_of_the_records(tmp_path):
    X, y = twins(200)
    fitted = MultiLabelClassifier(recipe=recipe(), random_state=0).fit(X, y)
    write_arff(data := tmp_path / "data.arff", X, y)
    confidences = np.array([record["confidence"] for record in fitted.predict_records(X)])
    right, chosen = (fitted.predict(X) == y).all(1), confidences >= 0.5
    expected = chosen.mean(), right[chosen].mean(), confidences[chosen].mean()
    assert reported(fitted, data).row("0.5 or more")[1:] == [f"{x:.3f}" for x in expected]


@pytest.mark.parametrize("counts", [(1, 1), (21, 23), (12, 95), (3, 260), (40, 900), (1, 10**6)])
def test_tick_labels_do_not_overlap(counts, monkeypatch):
    monkeypatch.setattr(
        plots, "_as_plot", lambda figure, _: (figure.draw_without_rendering(), figure)
    )
    shares, counts = np.array([0.2, 0.8]), np.array(counts)
    for _, figure in (
        plots.f1_by_frequency(counts, shares),
        plots.reliability(shares, shares, counts),
    ):
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            low, high = axis.get_view_interval()
            ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
            labels = [x.label1 for x in ticks if low <= x.get_loc() <= high and x.label1.get_text()]
            boxes = [label.get_window_extent() for label in labels]
            assert boxes
            assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_a_group_is_a_set_of_labels_that_all_attract_each_other():
    coupling = np.zeros((6, 6))
    coupling[np.ix_([0, 2, 4], [0, 2, 4])], coupling[0, 1], coupling[3, 5] = 2, 2, -4
    ties = structure.find_ties("abcdef", coupling)
    assert [(set(names), strength) for names, strength in ties.groups] == [(set("ace"), 2)]
    assert [(set(names), strength) for names, strength in ties.pairs] == [(set("df"), -2)]


def test_a_parts_interval_is_that_of_a_paired_test():
    rng = np.random.default_rng(0)
    before = rng.normal(size=400)
    after = before + rng.normal(0.1, 0.2, size=400)
    terms = {
        part: {"mean": performance.Ratio(values, np.ones(400))}
        for part, values in {"nodes": before, "edges": after}.items()
    }
    score = performance.compare_stages(terms, [], "mean").scores["edges"]["mean"]
    assert (score.value, score.change) == pytest.approx((after.mean(), (after - before).mean()))
    expected = stats.ttest_rel(after, before).confidence_interval()
    assert score.interval == pytest.approx(list(expected), abs=0.005)


def test_a_classifiers_parts_are_those_of_enumeration_and_add_up():
    X, y = twins(100)
    fitted = MultiLabelClassifier(recipe=recipe(), graph=Graph.chain(4), random_state=0).fit(X, y)
    parts, tables = fitted.explain(X), fitted.pipeline_.model.edges.tables.detach().numpy()
    np.testing.assert_allclose(
        special.expit(sum(parts.values())), fitted.predict_proba(X), atol=1e-5
    )
    sets = np.array(list(product((0, 1), repeat=4)))
    scores = parts["nodes"] @ sets.T + tables[range(3), sets[:, :-1], sets[:, 1:]].sum(1)
    expected = special.softmax(scores, 1) @ sets
    np.testing.assert_allclose(special.expit(parts["nodes"] + parts["edges"]), expected, atol=1e-4)
    assert np.abs(parts["energy"]).max() > 0.01
    assert not parts["whole_sets"].any()


def test_a_taggers_parts_add_up_and_begin_with_the_unary_model():
    (X, y), document = news(), news(1, 1)[0]
    whole, unary = (
        SequenceTagger(model=m, recipe=token_recipe(), random_state=0).fit(X, y)
        for m in ("gspen", "unary")
    )
    flat = (
        sentences_of(documents[0])
        for documents in (
            whole.explain(document),
            whole.predict_marginals(document),
            unary.predict_marginals(document),
        )
    )
    for parts, final, first in zip(*flat, strict=True):
        tag = parts.pop("tag")
        assert special.expit(sum(parts.values())) == pytest.approx(final[tag], abs=1e-5)
        assert special.expit(parts["nodes"]) == pytest.approx(first[tag], abs=1e-5)


@pytest.mark.parametrize(
    "graph", [Graph(1), Graph(5), Graph.grid(3, 4), Graph.chain(10_000)], ids=repr
)
def test_a_graph_is_drawn_in_a_notebook_with_its_nodes_apart(graph):
    picture = ElementTree.fromstring(graph._repr_html_())
    places = {(dot.get("cx"), dot.get("cy")) for dot in picture.iter("circle")}
    assert len(places) == min(graph.num_nodes, 144)
    assert len(list(picture.iter("line"))) == min(graph.num_edges, 143)


def test_a_result_shows_its_labels_in_a_notebook():
    unary, mask = torch.eye(3)[None, [2, 0, 1]].requires_grad_(), torch.tensor([[1, 1, 0]])
    assert Page(gspen.infer(Graph(3), unary, mask=mask)._repr_html_()).rows[1][:2] == ["0", "20"]
