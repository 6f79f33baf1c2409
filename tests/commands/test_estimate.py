import pytest

from mers_ray.cli.estimate import Estimate
from mers_ray.plan.workload import Piece


def test_time_left_by_hand():
    ssl = Piece("ssl", 0, "simclr", "fast", 1000, shared=True)
    estimate = Estimate([ssl, ssl, *(Piece(key, 0, "training", "slow", 100, shared=False) for key in "abc")])
    assert estimate.seconds_left(now=0) is None
    estimate.advance("a", 0.1, seconds=10)
    estimate.advance("ssl", 0.1, seconds=10)
    assert estimate.seconds_left(now=10) is None
    estimate.advance("a", 0.5, seconds=50)
    estimate.advance("ssl", 0.5, seconds=50)
    # Four pieces of 100 s, one of them done in all, on two workers.
    assert (estimate.share_done(), estimate.seconds_left(now=50)) == pytest.approx((0.25, 150))
    estimate.drop("c")
    assert estimate.seconds_left(now=50) == pytest.approx(100)
