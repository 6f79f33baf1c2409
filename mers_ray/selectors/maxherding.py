"""MaxHerding (Bae et al., 2024) over any number of embeddings: Algorithm 2 of the MERS paper."""

from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from mers_ray.common.registry import register
from mers_ray.common.settings import Usage
from mers_ray.selectors.base import Candidates, Ranking
from mers_ray.selectors.coverage import (
    CoverageSelector,
    PerEmbedding,
    Similarity,
    knn_radius,
    neighbourhood_size,
)
from mers_ray.selectors.space import Space, first_best

SMALLEST_SIGMA = 1e-6  # the median distance is 0 when most points are equal


@register("maxherding")
class MaxHerding(CoverageSelector):
    sigma: PerEmbedding[Literal["episode", "class", "knn"] | PositiveFloat] = "episode"
    sigma_scale: PerEmbedding[PositiveFloat] = 1.0

    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        k = neighbourhood_size(candidates.size, budget)
        kernels: dict[str, Similarity] = {
            name: partial(rbf, space, self.bandwidth(candidates, name, k)) for name, space in candidates.spaces.items()
        }
        alpha = self.weights(candidates, k, kernels)

        def kernel(rows: Tensor) -> Tensor:
            first, *others = (kernels[name](rows).mul_(alpha[name]) for name in kernels)
            return sum(others, start=first)

        return greedy_facility_location(kernel, next(iter(candidates.spaces.values())), budget)

    def bandwidth(self, candidates: Candidates, name: str, k: int) -> float:
        match sigma := self.setting("sigma", name):
            case "episode":  # section 3.3.2
                sigma = candidates.episode[name].median_distance
            case "class":
                sigma = candidates.spaces[name].median_distance
            case "knn":
                sigma = knn_radius(candidates.spaces[name], name, k)
        candidates.used[f"sigma.{name}"] = max(sigma * self.setting("sigma_scale", name), SMALLEST_SIGMA)
        return candidates.used[f"sigma.{name}"]

    def used_settings(self, usage: Usage) -> dict[str, Any]:
        per_embedding = {field: self.settings_for(field, usage.embeddings) for field in ("sigma", "sigma_scale")}
        return super().used_settings(usage) | per_embedding


def rbf(space: Space, sigma: float, rows: Tensor) -> Tensor:
    """exp(−‖z − z'‖² / 2σ²), where ‖z − z'‖² = 2d."""
    return space.distances(rows).div_(-(sigma**2)).exp_()


def greedy_facility_location(kernel: Similarity, space: Space, budget: int) -> list[int]:
    """Pick the candidate c with the largest gain, Σ_x max(K(x, c) − best(x), 0).

    A pick changes only the terms of the points x that it serves better, so only those are summed again.
    """
    best, gain = space.vectors.new_zeros(2, space.size)
    for rows in space.blocks():
        gain += kernel(rows).sum(dim=0)
    scale = float(gain.max())
    chosen = [first_best(gain, scale)]
    while len(chosen) < budget:
        gain[chosen[-1]] = -torch.inf
        new_best = torch.maximum(best, kernel(space.everyone[chosen[-1], None])[0])
        for rows in space.blocks(space.everyone[new_best > best]):
            before, after = best[rows, None], new_best[rows, None]
            # max(K − before, 0) − max(K − after, 0)
            gain -= kernel(rows).clamp_(before, after).sub_(before).sum(dim=0)
        best = new_best
        chosen.append(first_best(gain, scale))
    return chosen
