"""Experience replay (Rolnick et al., 2019)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mers_ray.common.registry import register
from mers_ray.methods.base import Batch, Method, Step


@register("er")
class ExperienceReplay(Method):
    def loss(self, step: Step) -> Tensor:
        return pooled_cross_entropy(step, step.incoming, step.replay[0])


def pooled_cross_entropy(step: Step, *batches: Batch) -> Tensor:
    return cross_entropy(torch.cat(step.logits(*batches)), torch.cat([batch.labels for batch in batches]))
