"""Which images an episode's steps train on. They are chosen an epoch ahead, so that a step draws nothing."""

from dataclasses import dataclass

import numpy as np

from mers_ray.common.randomness import stream
from mers_ray.methods.inputs import Episode
from mers_ray.training.sampling import epoch_batches, replay_batches, steps_per_epoch


@dataclass(frozen=True)
class Chosen:
    """The incoming batch, or one replay batch, of each step of an epoch."""

    images: np.ndarray  # steps × batch size: indices in the training split
    rng: np.random.Generator  # for their augmentation
    slots: np.ndarray | None = None  # of replayed images, their places in the buffer


class BatchPlan:
    sizes: tuple[int, ...]  # of the incoming batch, and then of each replay batch
    steps_per_epoch: int
    # A budget has to know these.
    scored_images: float = 0  # the forward passes that choosing one batch takes
    validation_images: int = 0  # that get a forward pass after the training
    has_teacher: bool = False

    def choose(self, epoch: int, steps: int) -> list[Chosen]:
        """One for each of `sizes`. `steps` are those of the whole episode."""
        raise NotImplementedError


class EpochBatches(BatchPlan):
    """An epoch is a shuffled pass over the episode's images. Each step also draws from the buffer, if it has any."""

    def __init__(self, episode: Episode, replay_sizes: tuple[int, ...]) -> None:
        self._episode, self._incoming = episode, episode.scenario.train_indices(episode.index)
        self.sizes = (episode.train.batch_size, *(replay_sizes if len(episode.buffered) else ()))
        self.steps_per_epoch = steps_per_epoch(len(self._incoming), episode.train.batch_size)

    def choose(self, epoch: int, steps: int) -> list[Chosen]:
        # Replay has its own random streams, so all runs at one seed see the same incoming batches.
        seed, index, buffered = self._episode.seed, self._episode.index, self._episode.buffered
        batch_size, *replay_sizes = self.sizes
        order = epoch_batches(stream(seed, "order", index, epoch), len(self._incoming), batch_size)
        chosen = [Chosen(self._incoming[order], stream(seed, "augmentation", index, epoch))]
        for number, size in enumerate(replay_sizes):
            slots = replay_batches(stream(seed, "replay", index, epoch, number), len(buffered), size, len(order))
            chosen.append(Chosen(buffered[slots], stream(seed, "replay moves", index, epoch, number), slots))
        return chosen
