"""The plain forms, which are there to be read, pick what the selectors pick."""

import numpy as np
import pytest
import torch

from mers_ray import Candidates
from mers_ray.selectors import space as space_module
from mers_ray.selectors.maxherding import MaxHerding, plain_maxherding, rbf
from mers_ray.selectors.probcover import ProbCover, ball, plain_probcover
from mers_ray.selectors.space import Space
from tests.selectors.reference import clouds

pytestmark = pytest.mark.parametrize("seed", range(24))


@pytest.fixture(autouse=True, params=["whole", "in blocks"])
def _both_sizes(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(space_module, "BLOCK_ENTRIES", 200)


def random_class(seed):
    """One to three embeddings, and a quota that may be as large as the class. Some classes have duplicates."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 60))
    quota = int(rng.integers(1, size + 1))
    embeddings = clouds(seed, size, ("model", "simclr", "vicreg")[: 1 + seed % 3])
    if seed % 4 == 0:
        for points in embeddings.values():
            points[::5] = points[0]
    spaces = {name: Space(torch.tensor(points)) for name, points in embeddings.items()}
    return Candidates(size, spaces, spaces, np.random.default_rng(seed)), quota


def test_plain_maxherding_equals_the_fast_form(seed):
    candidates, quota = random_class(seed)
    ranking = MaxHerding().rank(candidates, quota)

    kernel = 0
    for name, space in candidates.spaces.items():
        alpha, sigma = candidates.used[f"alpha.{name}"], candidates.used[f"sigma.{name}"]
        kernel += alpha * rbf(space, sigma, space.everyone)
    assert plain_maxherding(kernel, quota) == ranking


def test_plain_probcover_equals_the_fast_form(seed):
    candidates, quota = random_class(seed)
    ranking = ProbCover().rank(candidates, quota)

    # The plain form gives a tie to the lowest index, so it gets the points in the selector's order of ties.
    order = torch.from_numpy(np.random.default_rng(seed).permutation(candidates.size))
    used, spaces = candidates.used, candidates.spaces
    balls = torch.stack([ball(space, used[f"delta.{name}"], order)[:, order] for name, space in spaces.items()])
    alpha = torch.tensor([used[f"alpha.{name}"] for name in spaces], dtype=torch.float64)
    assert order[plain_probcover(balls, alpha, quota)].tolist() == ranking
