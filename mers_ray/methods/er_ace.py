"""Experience replay with asymmetric cross-entropy (ER-ACE).

Caccia et al. (2022), "New Insights on Reducing Abrupt Representation Change in Online Continual Learning". Incoming
images compete only among their own classes, so that they do not push the old classes' logits down:

    loss = (CE(incoming, over the classes in that batch) + CE(replay, over all classes seen)) / 2

Each batch's logits are images × classes.

Only the replay loss sets new classes against old ones, and the MERS paper does not say how they get into the buffer. We
let them enter with a random quota as their episode starts. The selector's choice replaces that at the end.
"""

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
    admits_new_classes: ClassVar[bool] = True

    def loss(self, step: Step) -> Tensor:
        incoming = step.incoming
        (replay,) = step.replay
        incoming_logits, replay_logits = step.logits(incoming, replay)
        # A mask over the classes has a fixed shape, as a CUDA graph needs. `labels.unique()` would not.
        classes = torch.arange(incoming_logits.shape[1], device=incoming_logits.device)
        in_batch = (incoming.labels[:, None] == classes).any(dim=0)
        incoming_loss = cross_entropy(keep_classes(incoming_logits, in_batch), incoming.labels)
        replay_loss = cross_entropy(replay_logits, replay.labels)
        return (incoming_loss + replay_loss) / 2
