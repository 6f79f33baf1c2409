"""Rainbow Memory (Bang et al., 2021): exemplars spread evenly from the surest images to the least sure."""

from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from mers_ray.common.registry import register
from mers_ray.selectors.base import Candidates, Ranking, Selector

CUTOUT_SHARES = (0.25, 0.5, 0.75, 1.0)  # of the side; the hole may hang over the edge
LARGEST_ANGLES = (45, 90)
SOLARIZE_THRESHOLDS = (128, 64, 32)
IMAGES_AT_ONCE = 1024


@register("rainbow")
class Rainbow(Selector):
    uses_embeddings: ClassVar[bool] = False

    def score_images(self, images: Tensor, classify: Callable[[Tensor], Tensor], rng: np.random.Generator) -> Tensor:
        """Uncertainty: 1 − the share of the perturbed copies that vote for the most popular class."""
        uncertainties = []
        for batch in images.split(IMAGES_AT_ONCE):
            votes = torch.stack([classify(copy).argmax(dim=1) for copy in perturbations(batch, rng)])
            top_vote = (votes[:, None] == votes).sum(dim=0).amax(dim=0)
            uncertainties.append(1 - top_vote / len(votes))
        return torch.cat(uncertainties)

    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        if candidates.scores is None:
            raise ValueError("rainbow ranks by uncertainty: pass `scores`, one for each point")
        shuffled = candidates.rng.permutation(candidates.size)  # with 12 votes, most scores are tied
        rising = shuffled[np.argsort(candidates.scores.cpu().numpy()[shuffled], kind="stable")]
        return rising[:: candidates.size // budget][spread(budget)]


def spread(count: int) -> list[int]:
    """0 to count − 1, in the order 0, ½, ¼, ¾, …, so that any head spans the range."""
    bits = count.bit_length()
    reversed_bits = (int(f"{index:0{bits}b}"[::-1], 2) for index in range(2**bits))
    return list(dict.fromkeys(position * count >> bits for position in reversed_bits))


def perturbations(images: Tensor, rng: np.random.Generator) -> Iterator[Tensor]:
    """Twelve copies of uint8 images, N × H × W × C."""
    yield from (_cut_out(images, share, rng) for share in CUTOUT_SHARES)
    yield from (images.flip(axis) for axis in (2, 1))
    yield from (_rotate(images, angle, rng) for angle in LARGEST_ANGLES)
    yield 255 - images
    yield from (torch.where(images >= threshold, 255 - images, images) for threshold in SOLARIZE_THRESHOLDS)


def _cut_out(images: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    rows, columns = (
        np.abs(np.arange(side) + 0.5 - rng.integers(side + 1, size=(len(images), 1))) < share * side / 2
        for side in images.shape[1:3]
    )
    return images * torch.from_numpy(~(rows[:, :, None, None] & columns[:, None, :, None])).to(images.device)


def _rotate(images: Tensor, largest: float, rng: np.random.Generator) -> Tensor:
    angles = np.radians(rng.uniform(-largest, largest, len(images)))
    cos, sin, zero, aspect = np.cos(angles), np.sin(angles), 0 * angles, images.shape[2] / images.shape[1]
    theta = torch.from_numpy(np.stack([cos, -sin / aspect, zero, sin * aspect, cos, zero], axis=1).reshape(-1, 2, 3))
    pixels = images.permute(0, 3, 1, 2).float()
    grid = affine_grid(theta.to(pixels), list(pixels.shape), align_corners=False)
    return grid_sample(pixels, grid, mode="nearest", align_corners=False).permute(0, 2, 3, 1).byte()
