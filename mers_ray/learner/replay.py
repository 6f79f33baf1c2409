"""Training on batches of the episode's images, each with the method's draws from the buffer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mers_ray.budgeted.budget import falling_to_zero
from mers_ray.common.randomness import derive_seed, stream
from mers_ray.data.pixels import Pixels
from mers_ray.data.scenario import Scenario
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.config import RunConfig
from mers_ray.learner.trainer import DETAIL, LABEL, Trainer
from mers_ray.methods.base import Batch, Step
from mers_ray.training.fit import Schedule
from mers_ray.training.networks import Classifier
from mers_ray.training.sampling import epoch_batches, replay_batches, steps_per_epoch

BUFFER_SLOT = DETAIL


class ReplayTrainer(Trainer):
    """In a step's draws, the incoming images come first."""

    def __init__(self, config: RunConfig, scenario: Scenario, network: Classifier, pixels: Pixels) -> None:
        super().__init__(config, scenario, network, pixels)
        slots = min(config.capacity, len(pixels.images)) if config.method.stores_logits else 0
        self.stored_logits = torch.zeros(slots, len(scenario.class_names), device=pixels.device)

    def loss(self, draws: Tensor) -> Tensor:
        train, images = self.config.train, self.augmented(draws)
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
        train, seed, scenario = self.config.train, self.config.seed, self.scenario
        self.network.seen[: scenario.classes(episode).stop] = True
        if buffer.logits:
            self.stored_logits[: len(buffer)] = torch.cat(buffer.logits)
        incoming, stored = scenario.train_indices(episode), buffer.indices(scenario.train)

        def draw(epoch: int) -> np.ndarray:
            # Replay has its own streams, so all runs at one seed see the same incoming batches.
            order = epoch_batches(stream(seed, "order", episode, epoch), len(incoming), train.batch_size)
            parts = [self.rows(incoming[order], np.zeros_like(order), stream(seed, "augmentation", episode, epoch))]
            for index, size in enumerate(self.config.replay_draws if len(stored) else ()):
                slots = replay_batches(stream(seed, "replay", episode, epoch, index), len(stored), size, len(order))
                parts.append(self.rows(stored[slots], slots, stream(seed, "replay moves", episode, epoch, index)))
            return np.concatenate(parts, axis=1)

        epoch_steps, cost = steps_per_epoch(len(incoming), train.batch_size), self.fitter.step_cost(draw(0)[0])
        if self.budget:
            steps = self.budget.iterations(cost)
            lr = falling_to_zero(self.lr, steps / epoch_steps)
        else:
            steps = train.epochs * epoch_steps + round(self.extra_flops / cost.total)
            decay_epochs = train.lr_step * steps / (train.epochs * epoch_steps)  # stretched, under `equal_compute`

            def lr(done: float) -> float:
                return self.lr * train.lr_decay ** (done // decay_epochs)

        return Schedule(steps, epoch_steps, draw, lr, derive_seed(seed, "training", episode))

    def _logits_of(self, draws: Tensor) -> Tensor | None:
        return self.stored_logits[draws[:, BUFFER_SLOT]] if self.config.method.stores_logits else None
