"""Dark experience replay, DER++ (Buzzega et al., 2020)."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from mers_ray.common.registry import register
from mers_ray.methods.base import Method, Step
from mers_ray.training.networks import MASKED


@register("derpp")
class DerPlusPlus(Method):
    default_lr: ClassVar[float] = 0.03
    stores_logits: ClassVar[bool] = True

    logit_weight: NonNegativeFloat = 0.1
    label_weight: NonNegativeFloat = 0.5

    def replay_draws(self, replay_batch_size: int) -> tuple[int, ...]:
        return replay_batch_size, replay_batch_size

    def loss(self, step: Step) -> Tensor:
        by_logits, by_labels = step.replay
        incoming, for_logits, for_labels = step.logits(step.incoming, by_logits, by_labels)
        assert by_logits.stored_logits is not None
        seen_then = by_logits.stored_logits != MASKED
        errors = torch.where(seen_then, for_logits - by_logits.stored_logits, 0).square()
        return (
            cross_entropy(incoming, step.incoming.labels)
            + self.logit_weight * (errors.sum(dim=1) / seen_then.sum(dim=1)).mean()
            + self.label_weight * cross_entropy(for_labels, by_labels.labels)
        )
