"""Experience replay (ER): train on the incoming batch together with a uniform draw from the buffer.

Rolnick et al. (2019), "Experience Replay for Continual Learning". With B incoming and R replayed images:

    loss = the mean cross-entropy over all B + R images

The logits are (B + R) × classes, and those of classes not yet seen are masked.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mers_ray.common.registry import register
from mers_ray.methods.base import Batch, Method, Step


@register("er")
class ExperienceReplay(Method):
    def loss(self, step: Step) -> Tensor:
        replay = step.replay[0]
        return pooled_cross_entropy(step, step.incoming, replay)


def pooled_cross_entropy(step: Step, *batches: Batch) -> Tensor:
    """The mean over all the images, so that a larger batch counts for more."""
    logits = torch.cat(step.logits(*batches))
    labels = torch.cat([batch.labels for batch in batches])
    return cross_entropy(logits, labels)
