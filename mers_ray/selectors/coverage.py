"""What ProbCover and MaxHerding share: the neighbourhood size k, the k-NN radius, and the weights α."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

from pydantic import NonNegativeFloat
from torch import Tensor

from mers_ray.common.errors import SettingError
from mers_ray.common.settings import Usage
from mers_ray.selectors.base import Candidates, Selector
from mers_ray.selectors.space import Space, median

T = TypeVar("T")
PerEmbedding: TypeAlias = T | dict[str, T]
OTHERS = "others"  # in a per-embedding setting, the value for embeddings that are not named
SMALLEST_DISTANCE = 1e-8

Alpha = Literal["density", "knn_density", "density_mean", "uniform", "balanced"] | NonNegativeFloat
Similarity = Callable[[Tensor], Tensor]  # from some rows to all points: a ball or a kernel


class ByEmbedding(dict[str, Any]):
    """A setting's value for each embedding that it applies to."""


class CoverageSelector(Selector):
    """With more than one embedding, a coverage selector is MERS."""

    alpha: PerEmbedding[Alpha] = "density"

    def setting(self, field: str, embedding: str) -> Any:
        value = getattr(self, field)
        if not isinstance(value, dict):
            return value
        default = type(self).model_fields[field].default
        if field == "alpha" and any(isinstance(weight, float) for weight in value.values()):
            default = 1.0  # `alpha: {model: 2}` means twice the others, whose densities are in the hundreds
        return value.get(embedding, value.get(OTHERS, default))

    def settings_for(self, field: str, embeddings: tuple[str, ...]) -> ByEmbedding:
        return ByEmbedding({name: self.setting(field, name) for name in embeddings})

    def used_settings(self, usage: Usage) -> dict[str, Any]:
        used = dict(self) | {"alpha": self.settings_for("alpha", usage.embeddings)}
        if not any(used["alpha"].values()):
            raise SettingError("selector.alpha", "every weight is 0. Give an embedding a positive one.")
        if len(usage.embeddings) == 1:
            del used["alpha"]  # one weight changes no ranking
        return used

    def weights(self, candidates: Candidates, k: int, similarities: dict[str, Similarity]) -> dict[str, float]:
        weights = {}
        for name, space in candidates.spaces.items():
            weights[name] = weight(self.setting("alpha", name), space, k, similarities[name])
            candidates.used[f"alpha.{name}"] = weights[name]
        return weights


def neighbourhood_size(size: int, budget: int) -> int:
    """k of section 3.3.1: how many points each exemplar has to stand for."""
    return max(1, min(size // budget, size - 1))


def knn_radius(space: Space, embedding: str, k: int, fixed_k: int | None = None) -> float:
    """δ of section 3.3.1. The paper fixes k = 1 for the supervised embedding."""
    return median(space.median_neighbour_distance(fixed_k or (1 if embedding == "model" else k)))


def density(space: Space, k: int) -> Tensor:
    """Eq. 4."""
    return k / space.mean_neighbour_distance(k).clamp(min=SMALLEST_DISTANCE)


def weight(rule: Alpha, space: Space, k: int, similarity: Similarity) -> float:
    match rule:
        case "density":  # Eq. 5
            return median(density(space, k)) / median(density(space, 1))
        case "knn_density":
            return median(density(space, k))
        case "density_mean":
            return (density(space, k).mean() / density(space, 1).mean()).item()
        case "balanced":  # the inverse of the mean ball size or kernel mass
            return space.size / sum(similarity(rows).sum().item() for rows in space.blocks())
        case "uniform":
            return 1.0
    return rule
