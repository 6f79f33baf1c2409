"""SimCLR (Chen et al., 2020)."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from mers_ray.common.registry import register
from mers_ray.embeddings.self_supervised import SelfSupervised


@register("simclr")
class SimClr(SelfSupervised):
    temperature: PositiveFloat = 0.2
    hidden_size: PositiveInt = 2048
    output_size: PositiveInt = 256

    def projector(self, width: int) -> nn.Module:
        hidden = self.hidden_size
        return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, self.output_size))

    def loss(self, first: Tensor, second: Tensor) -> Tensor:
        """NT-Xent: each view has to pick out its twin among all the other views."""
        views = normalize(torch.cat([first, second]), dim=1)
        index = torch.arange(len(views), device=views.device)
        similarity = (views @ views.T / self.temperature).masked_fill(index[:, None] == index, -torch.inf)
        return cross_entropy(similarity, index.roll(len(first)))
