"""Which samples go into each batch of an epoch. Every batch has the same size."""

import numpy as np


def steps_per_epoch(samples: int, batch_size: int) -> int:
    return -(-samples // batch_size)


def epoch_batches(rng: np.random.Generator, samples: int, batch_size: int) -> np.ndarray:
    """One shuffled pass. The last batch wraps around, since padding would spoil BatchNorm."""
    return np.resize(rng.permutation(samples), (steps_per_epoch(samples, batch_size), batch_size))


def replay_batches(rng: np.random.Generator, samples: int, batch_size: int, steps: int) -> np.ndarray:
    """A fresh draw without replacement for each step, wrapping around if there are too few samples."""
    distinct = min(samples, batch_size)
    draws = np.stack([rng.choice(samples, distinct, replace=False) for _ in range(steps)])
    return draws[:, np.arange(batch_size) % distinct]
