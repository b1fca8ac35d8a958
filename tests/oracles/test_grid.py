import pytest

from gspen import Graph
from tests.oracles.subjects import every
from tests.problems import random_case


@every(lambda subject: subject.name in ("lp", "ilp"))
def test_the_programs_solve_a_grid(subject):
    case = random_case(Graph.grid(2, 3), 3)
    assert subject(case).value.tolist() == pytest.approx(subject.expected(case).value.tolist())
