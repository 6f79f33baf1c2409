"""What a replay method is, and what it is given in a step."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from mers_ray.common.registry import Component
from mers_ray.training.networks import Classifier


@dataclass(frozen=True)
class Batch:
    images: Tensor  # augmented, in [0, 1]
    labels: Tensor
    stored_logits: Tensor | None = None  # of replayed images, if the method has `stores_logits`


@dataclass(frozen=True)
class Step:
    network: Classifier
    incoming: Batch
    replay: tuple[Batch, ...]  # one for each of the method's `replay_draws`
    lr: Tensor
    replay_batch_size: int
    joint_batch: bool = True

    def logits(self, *batches: Batch) -> tuple[Tensor, ...]:
        """One forward pass for all batches or, without `joint_batch`, one with its own statistics for each."""
        if not self.joint_batch:
            return tuple(self.network(batch.images) for batch in batches)
        joint = self.network(torch.cat([batch.images for batch in batches]))
        return joint.split([len(batch.labels) for batch in batches])


class Method(Component):
    """While there is nothing to replay, as in the first episode, every method uses plain cross-entropy."""

    section: ClassVar[str] = "method"
    default_lr: ClassVar[float] = 0.1
    admits_new_classes: ClassVar[bool] = False  # new classes enter the buffer, at random, as an episode starts
    stores_logits: ClassVar[bool] = False  # the buffer keeps each exemplar's logits from when it entered

    def replay_draws(self, replay_batch_size: int) -> tuple[int, ...]:
        """The sizes of the independent draws from the buffer that a step needs."""
        return (replay_batch_size,)

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError(f"the method '{self.name}' needs a loss() method")
