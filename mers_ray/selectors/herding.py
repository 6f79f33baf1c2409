"""Herding (Welling, 2009; Rebuffi et al., 2017): keep the mean of the chosen points near the class mean."""

import torch

from mers_ray.common.registry import register
from mers_ray.selectors.base import Candidates, Ranking, Selector
from mers_ray.selectors.space import first_best


@register("herding")
class Herding(Selector):
    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        features = candidates.features
        class_mean, chosen_sum = features.mean(dim=0), torch.zeros_like(features[0])
        chosen: list[int] = []
        for count in range(1, budget + 1):
            gap = ((chosen_sum + features) / count - class_mean).norm(dim=1)
            gap[chosen] = torch.inf
            chosen.append(first_best(-gap, scale=1.0))
            chosen_sum += features[chosen[-1]]
        return chosen
