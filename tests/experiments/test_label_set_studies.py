import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from typer.testing import CliRunner

from gspen import MultiLabelClassifier
from gspen.base.params import FitCache, FitData
from gspen.cli.app import app
from gspen.errors import InputError
from gspen.experiments import sources, tagging
from gspen.experiments.study import Study
from gspen.rows.fitting import fit_pipeline
from gspen.rows.params import LabelSetParams
from gspen.runtime import Runtime
from tests.corpora import write_news
from tests.toys import MODELS, recipe, words


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSPEN_DATA", raising=False)
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def write_mulan(folder, labels, *names):
    folder.mkdir()
    (folder / labels).write_text(
        "<labels>" + "".join(f'<label name="c{n}"/>' for n in (60, 61, 62)) + "</labels>"
    )
    header = "@relation r\n" + "".join(f"@attribute c{n} {{0,1}}\n" for n in range(63)) + "@data"
    for seed, name in enumerate(names):
        np.savetxt(folder / name, np.hstack(words(40, seed)), "%d", ",", header=header, comments="")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves Bibtex's files on loopback. Gives their folder, and the paths that were asked for."""
    write_mulan(
        folder := tmp_path / "served", "bibtex.xml", "bibtex-train.arff", "bibtex-test.arff"
    )
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        sums = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()
        }
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setitem(
            sources.DOWNLOADS, "bibtex", (f"http://127.0.0.1:{running.server_port}/", sums)
        )
        yield folder, requests
        running.shutdown()


def test_bibtex_is_downloaded_once_and_finished_runs_are_skipped(run, server, tmp_path):
    first, again = (run("reproduce bibtex --quick") for _ in range(2))
    assert len(server[1]) == 3
    assert "47.5 / 48.6" in first.stdout
    assert (again.stdout, again.stderr.count("already in")) == (first.stdout, 6)
    assert len(json.loads((tmp_path / "results" / "quick-bibtex.json").read_text())["f1"]) == 6


@pytest.mark.parametrize(("fault", "message"), [("altered", "checksum is wrong"), ("gone", "404")])
def test_a_bad_download_is_refused_and_not_kept(run, server, tmp_path, fault, message):
    path = server[0] / "bibtex-test.arff"
    path.write_text("other") if fault == "altered" else path.unlink()
    with pytest.raises(InputError, match=f"bibtex-test.arff: .*{message}.*--data"):
        run("reproduce bibtex --quick")
    assert not list(tmp_path.glob("cache/**/bibtex-test.arff"))


def test_bookmarks_runs_on_files_of_its_layout_but_not_in_earnest_on_the_wrong_size(run, tmp_path):
    write_mulan(tmp_path / "bookmarks", "bookmarks.xml", "bookmarks.arff")
    assert "41.2 / 40.7" in run("reproduce bookmarks --quick --data .").stdout
    with pytest.raises(InputError, match="has 87,856 rows, but this has 40"):
        run("reproduce bookmarks --data .")


@pytest.mark.parametrize(
    ("name", "place"), [("bookmarks", "mulan"), ("tagging", "liacs"), ("ner", "uantwerpen")]
)
def test_for_sets_that_cannot_be_fetched_the_message_says_where_they_are(run, name, place):
    with pytest.raises(InputError, match=place):
        run(f"reproduce {name}")


def test_the_whole_mirflickr_is_read_from_its_lists_of_numbers(tmp_path):
    (folder := tmp_path / tagging.ANNOTATIONS).mkdir()
    for name, text in {
        "sky": "1\r\n25000\r\n",
        "sky_r1": "1",
        "dog": "2",
        "README": "Hello",
    }.items():
        (folder / f"{name}.txt").write_text(text)
    training, test, _ = tagging.read_photos(Study(tmp_path, tmp_path))
    assert (training.tags[:2].tolist(), test.tags[-1].tolist()) == ([[0, 1], [1, 0]], [0, 1])
    assert (training.paths[1].name, test.paths[-1].name) == ("im2.jpg", "im25000.jpg")


def test_models_that_share_their_stages_are_those_that_fit_gives():
    (X, y), cache = words(60), FitCache()
    for model in (*MODELS, "nlstruct"):
        params = {"model": model, "recipe": recipe(graph="star"), "random_state": 0}
        together = fit_pipeline(LabelSetParams(**params), FitData(X, y), Runtime(), cache=cache)
        alone = MultiLabelClassifier(**params).fit(X, y)
        np.testing.assert_array_equal(together.predict_proba(X), alone.predict_proba(X))


def test_the_ner_study_runs_and_refuses_an_encoder_that_has_seen_the_answers(run, tmp_path):
    for seed, name in enumerate(("eng.train", "eng.testa", "eng.testb")):
        write_news(tmp_path / name, 3, seed)
    figures = json.loads(run("reproduce ner --quick --json --data .").stdout)["f1"]["lexical"]
    assert figures["gspen"]["validation"] >= figures["struct"]["validation"]
    with pytest.raises(InputError, match="already trained on entities"):
        run("reproduce ner --data . --encoder someone/bert-base-NER")
