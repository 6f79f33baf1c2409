"""Training the classifier on an episode's images and the buffer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mers_ray.common.randomness import derive_seed, stream
from mers_ray.data.augment import draw_moves, gather_augmented
from mers_ray.data.scenario import Scenario
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.config import RunConfig
from mers_ray.methods.base import Batch, Step
from mers_ray.training.fit import Fitter, Schedule
from mers_ray.training.networks import Classifier
from mers_ray.training.optimizer import Sgd
from mers_ray.training.sampling import epoch_batches, replay_batches

# A step's draws have a row for each image, incoming ones first, and these columns.
SAMPLE, LABEL, BUFFER_SLOT, MOVES = 0, 1, 2, slice(3, 6)


class Trainer:
    def __init__(self, config: RunConfig, scenario: Scenario, network: Classifier, images: Tensor) -> None:
        self.config, self.scenario, self.network, self.images = config, scenario, network, images
        self.labels = np.full(len(images), -1)
        for label, indices in enumerate(scenario.train):
            self.labels[indices] = label
        slots = min(config.buffer_size, len(images)) if config.method.stores_logits else 0
        self.stored_logits = torch.zeros(slots, len(scenario.class_names), device=images.device)
        train = config.train
        self.optimizer = Sgd(network, train.momentum, train.weight_decay, train.nesterov)
        self.fitter = Fitter(network, self.optimizer, self.loss)

    def loss(self, draws: Tensor) -> Tensor:
        train = self.config.train
        images = gather_augmented(self.images, draws[:, SAMPLE], draws[:, MOVES])
        if len(draws) == train.batch_size:
            return cross_entropy(self.network(images), draws[:, LABEL])
        sizes = [train.batch_size, *self.config.replay_draws]
        incoming, *replayed = zip(images.split(sizes), draws.split(sizes), strict=True)
        replay = tuple(Batch(pixels, rows[:, LABEL], self._logits_of(rows)) for pixels, rows in replayed)
        assert train.replay_batch_size is not None
        step = Step(
            self.network,
            Batch(incoming[0], incoming[1][:, LABEL]),
            replay,
            self.optimizer.lr,
            train.replay_batch_size,
            train.joint_batch,
        )
        return self.config.method.loss(step)

    def begin(self, episode: int, buffer: Buffer) -> Schedule:
        """Put the episode's class mask and stored logits in place, and plan its batches."""
        train, seed, scenario = self.config.train, self.config.seed, self.scenario
        self.network.seen[: scenario.classes(episode).stop] = True
        if buffer.logits:
            self.stored_logits[: len(buffer)] = torch.cat(buffer.logits)
        incoming, stored = scenario.train_indices(episode), buffer.indices(scenario.train)

        def rows(samples: np.ndarray, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            moves = draw_moves(rng, samples.shape, scenario.padding, scenario.flip)
            return np.concatenate([np.stack([samples, self.labels[samples], slots], axis=-1), moves], axis=-1)

        def draw(epoch: int) -> np.ndarray:
            # Replay has its own streams, so all runs at one seed see the same incoming batches.
            order = epoch_batches(stream(seed, "order", episode, epoch), len(incoming), train.batch_size)
            parts = [rows(incoming[order], np.zeros_like(order), stream(seed, "augmentation", episode, epoch))]
            for index, size in enumerate(self.config.replay_draws if len(stored) else ()):
                slots = replay_batches(stream(seed, "replay", episode, epoch, index), len(stored), size, len(order))
                parts.append(rows(stored[slots], slots, stream(seed, "replay moves", episode, epoch, index)))
            return np.concatenate(parts, axis=1)

        def lr(done: float) -> float:
            assert train.lr is not None
            return train.lr * train.lr_decay ** (done // train.lr_step)

        return Schedule(train.epochs, draw, lr, derive_seed(seed, "training", episode))

    def _logits_of(self, draws: Tensor) -> Tensor | None:
        return self.stored_logits[draws[:, BUFFER_SLOT]] if self.config.method.stores_logits else None
