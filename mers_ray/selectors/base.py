"""What a selector is, and what it is told about a class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mers_ray.common.registry import Component
from mers_ray.selectors.space import Space

Ranking = Sequence[int] | np.ndarray | Tensor


@dataclass(frozen=True)
class Candidates:
    """The images of one class."""

    size: int
    spaces: dict[str, Space]  # by embedding
    episode: dict[str, Space]  # the same embeddings, of all the episode's classes
    rng: np.random.Generator
    scores: Tensor | None = None  # from the selector's `score_images`
    first_draw: Sequence[int] | None = None  # what the method has kept of this class during the episode
    used: dict[str, float] = field(default_factory=dict)  # values put here are recorded with the run

    @property
    def features(self) -> Tensor:
        """The unit-length embeddings side by side, one row for each image."""
        return torch.cat([space.vectors for space in self.spaces.values()], dim=1)


class Selector(Component):
    section: ClassVar[str] = "selector"
    uses_embeddings: ClassVar[bool] = True

    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        """`budget` distinct indices, best first: a shrinking buffer keeps the head. 1 ≤ budget ≤ size."""
        raise NotImplementedError(f"the selector '{self.name}' needs a rank() method")

    @property
    def scores_images(self) -> bool:
        return type(self).score_images is not Selector.score_images

    def score_images(
        self, images: Tensor, classify: Callable[[Tensor], Tensor], rng: np.random.Generator
    ) -> Tensor | None:
        """For a selector that needs the classifier: a score for each uint8 image. They may come in parts.

        `classify` maps such images to logits. This runs with the trial, and `rank` in the shared actor.
        """
        return None
