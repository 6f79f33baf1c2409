"""Today's code computes what the recorded code did."""

import pytest

from mers_ray import Embedding
from mers_ray.common.registry import registered
from mers_ray.plan.entries import COMPONENTS
from tests.golden.cases import CASES
from tests.golden.compare import differences, read_recorded
from tests.golden.observe import observe


@pytest.mark.parametrize("name", CASES)
def test_a_golden_run(name, tmp_path):
    assert not differences(read_recorded()[name], observe(CASES[name], tmp_path))


def test_every_built_in_algorithm_has_a_golden_run():
    bases = [Embedding, *(base for section, base in COMPONENTS.items() if section != "data")]
    parts = {f"{base.section}.{name}" for base in bases for name in registered(base)}
    assert {case.part for case in CASES.values()} == {"learner", *parts}
