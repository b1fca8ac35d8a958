import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gspen
from gspen.runtime import Workers
from tests.runtime import worker
from tests.toys import twins, write_arff

COMMAND = ["-m", "tests.runtime.worker", "train", "sets.arff", "--out"]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback")


def environment(**more):
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, **ENVIRONMENT, "PYTHONPATH": os.pathsep.join(paths), **more}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def two_processes(folder, *options, **more):
    """Started by hand, so that no launcher clears up after a death."""
    more |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    command, pipes = [sys.executable, *COMMAND, *options], {"stderr": subprocess.PIPE, "text": True}
    started = [
        subprocess.Popen(command, cwd=folder, env=environment(RANK=r, **more), **pipes)
        for r in "01"
    ]
    try:
        return [(each.communicate(timeout=300)[1], each.returncode) for each in started]
    finally:
        for each in started:
            each.kill()


def test_two_processes_train_as_one_does_and_survive_a_death(tmp_path):
    write_arff(tmp_path / "sets.arff", *(data := twins(400)))
    alone = gspen.MultiLabelClassifier(recipe=worker.brief_recipe(), random_state=0).fit(*data)

    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    printed = subprocess.run(
        [*launcher, *COMMAND, "whole"],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        timeout=300,
        check=False,
    )
    assert printed.returncode == 0, printed.stderr.decode()
    assert printed.stderr.count(b"saved whole") == printed.stdout.count(b"| unary") == 1
    for rank in range(2):
        found = np.load(tmp_path / f"gradients-{rank}.npy")
        np.testing.assert_allclose(found, worker.gradients(Workers()), rtol=1e-4, atol=1e-6)
    X, y = twins(2000, seed=1)
    models = gspen.load(tmp_path / "whole"), alone
    ours, expected = (-np.log(abs(1 - y - each.predict_proba(X))).mean() for each in models)
    assert ours == pytest.approx(expected, rel=0.05)

    (message, code), (_, killed) = two_processes(tmp_path, "broken", DIE_AT_SHARED_STEP="5")
    assert (code, killed) == (1, -9)
    assert "another process has stopped" in message
    assert "Traceback" not in message
    (message, code), other = two_processes(tmp_path, "broken", "--resume")
    assert (code, other[1]) == (0, 0)
    assert "resuming" in message
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
