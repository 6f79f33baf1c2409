"""The baseline of Prabhu et al. (2023): batches from everything that is stored, new images and old alike."""

from mers_ray.common.registry import register
from mers_ray.methods.base import Method


@register("naive")
class Naive(Method):
    """Its batches and loss are the run's `sampler`, `distillation` and `correction`: see `learner/naive.py`."""

    def replay_draws(self, replay_batch_size: int) -> tuple[int, ...]:
        return ()
