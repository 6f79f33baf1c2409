"""Cheap samplers: which of the stored images a time step trains on, without a look at them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mers_ray.common.registry import Component, register


@dataclass(frozen=True)
class Pool:
    """Everything that is stored, and the time step's own images."""

    labels: np.ndarray
    steps: np.ndarray  # in which each image arrived: 0 for pretraining data, and then from 1

    def __len__(self) -> int:
        return len(self.labels)


class Sampler(Component):
    section: ClassVar[str] = "sampler"

    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` positions in the pool, in the order of training. They may repeat."""
        raise NotImplementedError(f"the sampler '{self.name}' needs a draw() method")


@register("uniform")
class Uniform(Sampler):
    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        """No image comes twice before all have come once."""
        return np.concatenate([rng.permutation(len(pool)) for _ in range(-(-count // len(pool)))])[:count]


@register("class_balanced")
class ClassBalanced(Sampler):
    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        return _weighted(1 / np.bincount(pool.labels)[pool.labels], count, rng)


@register("recency")
class Recency(Sampler):
    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        """An image's weight is the rank of its time step among those in the pool."""
        return _weighted(np.unique(pool.steps, return_inverse=True)[1] + 1.0, count, rng)


@register("fifo")
class Fifo(Sampler):
    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        """The newest images, shuffled. If there are too few, it starts again from the newest."""
        shuffled = rng.permutation(len(pool))
        newest_first = shuffled[np.argsort(-pool.steps[shuffled], kind="stable")]
        return rng.permutation(np.resize(newest_first, count))


def checked_positions(sampler: Sampler, returned: object, count: int, size: int) -> np.ndarray:
    positions = np.asarray(returned)
    if (
        positions.shape != (count,)
        or positions.dtype.kind not in "iu"
        or not 0 <= positions.min() <= positions.max() < size
    ):
        raise ValueError(f"the sampler '{sampler.name}' has to return {count} whole numbers from 0 to {size - 1}")
    return positions


def _weighted(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(weights), count, p=weights / weights.sum())
