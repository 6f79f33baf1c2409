"""Experience replay with asymmetric cross-entropy (Caccia et al., 2022)."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mers_ray.common.registry import register
from mers_ray.methods.base import Method, Step
from mers_ray.training.networks import keep_classes


@register("er_ace")
class ErAce(Method):
    default_lr: ClassVar[float] = 0.01
    # Only the replay loss sets new classes against old ones, so they have to be in the buffer.
    admits_new_classes: ClassVar[bool] = True

    def loss(self, step: Step) -> Tensor:
        incoming, (replay,) = step.incoming, step.replay
        incoming_logits, replay_logits = step.logits(incoming, replay)
        classes = torch.arange(incoming_logits.shape[1], device=incoming_logits.device)
        in_batch = (incoming.labels[:, None] == classes).any(dim=0)
        incoming_loss = cross_entropy(keep_classes(incoming_logits, in_batch), incoming.labels)
        return (incoming_loss + cross_entropy(replay_logits, replay.labels)) / 2
