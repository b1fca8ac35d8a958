import os
import subprocess
import sys
from pathlib import Path

import pytest

from gspen.kernels.vector import LANES

PORTABLE = """
import torch
from gspen.kernels.vector import LANES
from tests import enumeration
from tests.problems import assert_close, gradients, random_case, random_forest

assert LANES == 8
for nodes, states in (9, 2), (3, 9):
    case = random_case(random_forest(nodes, 0), states, batch=11, masks=True, forbid=True)
    case = case.to(torch.float32).tracked()
    actual, expected = (
        [answer.value, answer.unary, answer.pairwise, *gradients(answer.pairwise**2, case.scores)]
        for answer in (case.infer(), enumeration.exact(case))
    )
    assert_close(actual, expected, 1e-5)
    assert_close(case.infer(temperature=0).unary, enumeration.exact(case, 0).unary, 0)
"""


@pytest.mark.skipif(LANES == 8, reason="every other test runs that build here")
def test_the_portable_eight_lane_build_matches_enumeration():
    finished = subprocess.run(
        [sys.executable, "-c", PORTABLE],
        env={**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
