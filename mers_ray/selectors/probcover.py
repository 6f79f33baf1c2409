"""ProbCover (Yehuda et al., 2022) over any number of embeddings: Algorithm 1 of the MERS paper."""

from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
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
from mers_ray.selectors.space import ROUNDING, Space, first_best


@register("probcover")
class ProbCover(CoverageSelector):
    delta: PerEmbedding[Literal["knn"] | PositiveFloat] = "knn"
    delta_k: PerEmbedding[PositiveInt | None] = None
    delta_scale: PerEmbedding[PositiveFloat] = 1.0
    ties: Literal["random", "density"] = "random"

    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        k = neighbourhood_size(candidates.size, budget)
        balls: dict[str, Similarity] = {
            name: partial(ball, space, self.radius(candidates, name, k)) for name, space in candidates.spaces.items()
        }
        alpha = self.weights(candidates, k, balls)
        coverage = {name: Coverage(space, balls[name]) for name, space in candidates.spaces.items()}
        order = self.tie_order(candidates, k)

        def gains() -> Tensor:
            total = torch.stack([alpha[name] * coverage[name].uncovered_in_ball for name in alpha]).sum(dim=0)
            total[chosen] = -1
            return total[order]

        chosen: list[int] = []
        while len(chosen) < budget:
            if (gain := gains()).max() <= 0:
                for cover in coverage.values():
                    cover.clear()
                gain = gains()
            chosen.append(int(order[first_best(gain, scale=float(gain.max()))]))
            for cover in coverage.values():
                cover.add(chosen[-1])
        return chosen

    def radius(self, candidates: Candidates, name: str, k: int) -> float:
        delta = self.setting("delta", name)
        if delta == "knn":
            delta = knn_radius(candidates.spaces[name], name, k, self.setting("delta_k", name))
        candidates.used[f"delta.{name}"] = delta * self.setting("delta_scale", name)
        return candidates.used[f"delta.{name}"]

    def tie_order(self, candidates: Candidates, k: int) -> Tensor:
        """Most picks are ties, so file order must not decide them."""
        spaces = list(candidates.spaces.values())
        order = torch.from_numpy(candidates.rng.permutation(candidates.size)).to(spaces[0].vectors.device)
        if self.ties == "density":
            sparsity = torch.stack([space.mean_neighbour_distance(k) for space in spaces]).sum(dim=0)
            order = order[sparsity[order].round(decimals=12).argsort(stable=True)]
        return order

    def used_settings(self, usage: Usage) -> dict[str, Any]:
        by_knn = tuple(name for name in usage.embeddings if self.setting("delta", name) == "knn")
        return super().used_settings(usage) | {
            "delta": self.settings_for("delta", usage.embeddings),
            "delta_k": self.settings_for("delta_k", by_knn),
            "delta_scale": self.settings_for("delta_scale", usage.embeddings),
        }


def ball(space: Space, delta: float, rows: Tensor) -> Tensor:
    """Definition 2."""
    return space.distances(rows) <= delta + ROUNDING


class Coverage:
    """What is covered in one embedding."""

    def __init__(self, space: Space, balls: Similarity) -> None:
        self._space, self._balls = space, balls
        self._ball_sizes = self._balls_holding(space.everyone)
        self.clear()

    def clear(self) -> None:
        self._covered = torch.zeros_like(self._space.everyone, dtype=torch.bool)
        self.uncovered_in_ball = self._ball_sizes.clone()

    def add(self, point: int) -> None:
        newly = self._balls(self._space.everyone[point, None])[0] & ~self._covered
        self._covered |= newly
        self.uncovered_in_ball -= self._balls_holding(self._space.everyone[newly])

    def _balls_holding(self, points: Tensor) -> Tensor:
        """For each ball, how many of `points` lie in it. Distance is symmetric, so their own balls tell."""
        counts = self._space.vectors.new_zeros(self._space.size)
        for rows in self._space.blocks(points):
            counts += self._balls(rows).sum(dim=0)
        return counts
