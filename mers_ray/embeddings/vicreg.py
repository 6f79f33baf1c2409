"""VICReg (Bardes et al., 2022)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from mers_ray.common.registry import register
from mers_ray.embeddings.self_supervised import AreaShare, Jitter, Probability, SelfSupervised


@register("vicreg")
class VicReg(SelfSupervised):
    lr: PositiveFloat = 0.3
    crop_scale: AreaShare = 0.2
    jitter: Jitter = (0.4, 0.4, 0.2, 0.1)
    blur: Probability = 0.0
    solarize: Probability = 0.1

    invariance: NonNegativeFloat = 25.0
    variance: NonNegativeFloat = 25.0
    covariance: NonNegativeFloat = 1.0
    hidden_size: PositiveInt = 2048
    output_size: PositiveInt = 2048

    def projector(self, width: int) -> nn.Module:
        size = self.hidden_size
        hidden = [nn.Sequential(nn.Linear(inputs, size), nn.BatchNorm1d(size), nn.ReLU()) for inputs in (width, size)]
        return nn.Sequential(*hidden, nn.Linear(size, self.output_size))

    def loss(self, first: Tensor, second: Tensor) -> Tensor:
        loss = self.invariance * mse_loss(first, second)
        for view in first, second:
            count, size = view.shape
            centred = view - view.mean(dim=0)
            variances = centred.square().sum(dim=0) / (count - 1)
            # XᵀX and XXᵀ have the same sum of squares, and the batch is the smaller side.
            all_squares = (centred @ centred.T / (count - 1)).square().sum()
            loss = loss + self.variance * torch.relu(1 - (variances + 1e-4).sqrt()).mean()
            loss = loss + self.covariance * (all_squares - variances.square().sum()) / size
        return loss
