import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from gspen import Graph
from gspen.kernels.vector import LANES
from gspen.oracles import threads as module
from tests.problems import assert_close, random_case

MUCH = 10**9


@pytest.fixture(params=["openmp", "pool"])
def over_batch(request, monkeypatch):
    if request.param == "pool":
        monkeypatch.setattr(module, "_openmp", lambda: None)

    def run(task, batch, work, threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return module.over_batch(task, batch, work)

    return run


def test_parts_run_at_the_same_time(over_batch):
    meeting = threading.Barrier(2, timeout=30)
    assert sorted(over_batch(lambda *_: meeting.wait(), 100, MUCH, 2)) == [0, 1]


@pytest.mark.parametrize("batch", [0, 1, LANES, LANES + 1, 5 * LANES + 3])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_parts_cover_the_batch_in_whole_blocks(over_batch, batch, threads):
    parts = over_batch(range, batch, MUCH, threads)
    assert [example for part in parts for example in part] == list(range(batch))
    assert all(part.start % LANES == 0 for part in parts)
    assert len(parts) == max(1, min(threads, -(-batch // LANES)))


@pytest.mark.parametrize(("work", "threads"), [(MUCH, 1), (1000, 8)])
def test_one_thread_or_little_work_stays_with_the_caller(over_batch, work, threads):
    actual = over_batch(lambda *_: threading.get_ident(), 1000, work, threads)
    assert actual == [threading.get_ident()]


def test_a_team_s_threads_keep_their_python_state_between_calls(monkeypatch):
    if module._openmp() is None:
        pytest.skip("needs GNU OpenMP")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    meeting, own = threading.Barrier(2, timeout=30), threading.local()

    def count_calls(start, stop):
        meeting.wait()
        own.calls = getattr(own, "calls", 0) + 1
        return own.calls

    assert [module.over_batch(count_calls, 100, MUCH) for _ in range(2)] == [[1, 1], [2, 2]]


def test_an_error_in_another_thread_reaches_the_caller(over_batch):
    with pytest.raises(ZeroDivisionError):
        over_batch(lambda start, stop: 1 / (stop - 100), 100, MUCH, 2)


@pytest.fixture
def splittable(monkeypatch):
    """A batch that the kernels share between two threads."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    return random_case(Graph.chain(10), 40, batch=48, sharing="KK")


def test_python_threads_may_infer_at_once(splittable):
    cases = [splittable.map(lambda table, scale=scale: table * scale) for scale in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: case.infer().unary, cases))
    assert_close(together, [case.infer().unary for case in cases], 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_may_infer_after_its_parent(splittable):
    expected, context = splittable.infer().value.tolist(), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(splittable.infer().value.tolist()))
    child.start()
    try:
        assert receiver.poll(30)
        assert receiver.recv() == expected
    finally:
        child.kill()
        child.join()


FORK = """
import os, signal, sys, torch

def load():
    import gspen
    return gspen.load(sys.argv[1])

torch.set_num_threads(2)
torch.ones(10**6).exp()
if sys.argv[2] == "parent":
    load()
if os.fork() == 0:
    signal.alarm(120)  # A hang must not outlive the test.
    model = load()
    print(len(model.predict(torch.ones(5000, model.n_features_in_).numpy())), flush=True)
    os._exit(0)
os.wait()
load()
print(torch.get_num_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and GNU OpenMP")
@pytest.mark.parametrize("first_user", ["parent", "child"])
def test_a_forked_child_predicts_after_torch_ran_threads_and_its_parent_keeps_them(first_user):
    model = Path(__file__).parents[1] / "storage" / "released" / "v1-sparse.gspen"
    command = [sys.executable, "-c", FORK, model, first_user]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["5000", "2"], done.stderr
