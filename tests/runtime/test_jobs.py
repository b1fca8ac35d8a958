"""Which work is divided into jobs, and that a job never waits for the other workers."""

import pytest

from gspen.base.params import FitData
from gspen.rows import fitting as rows
from gspen.rows.params import LabelSetParams
from gspen.runtime import Runtime, Workers
from gspen.sequence import fitting as sequence
from gspen.sequence.params import SequenceParams
from tests.toys import chain_recipe, sentences, twins


class WatchedWorkers(Workers):
    """With several processes, each of these calls would hang or lose rows within a job."""

    is_in_job = False

    def __getattribute__(self, name):
        if name in ("gather", "on_all", "all_reduce", "shard"):
            assert not self.is_in_job, f"a job called {name}; it needs runtime.for_job()"
        return super().__getattribute__(name)


@pytest.fixture
def watched(monkeypatch):
    """A runtime, and the number of jobs that it was given under each name."""
    runtime, counts, submit = Runtime(workers=WatchedWorkers()), {}, Runtime.submit

    def watched_submit(self, name, job, items):
        def watched_job(item):
            self.workers.is_in_job = True
            outcome = job(item)
            self.workers.is_in_job = False
            return outcome

        if self.workers is runtime.workers:
            counts[name] = counts.get(name, 0) + len(items)
        return submit(self, name, watched_job, items)

    monkeypatch.setattr(Runtime, "submit", watched_submit)
    return runtime, counts


def test_base_models_are_jobs(watched, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 1)  # With more, a job has several folds.
    runtime, counts = watched
    rows.fit_pipeline(LabelSetParams(random_state=0), FitData(*twins(60)), runtime)
    names = {name[0] if isinstance(name, tuple) else name for name in counts}
    assert names == {"penalty", "linear", "trees", "kernel ridge", "network", "boosting"}
    assert counts["network", 1] == 5


def test_the_folds_of_a_tagger_are_jobs(watched):
    runtime, counts = watched
    params = SequenceParams(model="struct", recipe=chain_recipe(edges={"folds": 3}), random_state=0)
    sequence.fit_pipeline(params, FitData(*sentences(30)), runtime)
    assert list(counts.values()) == [3]
