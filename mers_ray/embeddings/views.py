"""Random views for self-supervised training: each image gets its own, with fixed shapes, on the device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

CROP_ATTEMPTS = 10
WIDEST_ASPECT = 4 / 3
BLUR_SIGMA_RANGE = (0.1, 2.0)
NO_BLUR = 1e-3


@dataclass(frozen=True)
class ViewRecipe:
    crop_scale: float  # the smallest share of the area
    jitter: tuple[float, float, float, float]  # brightness, contrast, saturation, hue
    # Probabilities
    jitter_p: float
    grey: float
    flip: float
    blur: float
    solarize: float


def draw_views(rng: np.random.Generator, count: int, aspect: float, recipe: ViewRecipe) -> np.ndarray:
    """One row of parameters for each view, in the order that `make_views` unpacks."""

    def happens(probability: float) -> np.ndarray:
        return rng.random(count) < probability

    width, height = _crop_sizes(rng, count, aspect, recipe.crop_scale)
    centre_x, centre_y = (rng.uniform(size - 1, 1 - size) for size in (width, height))
    jitter = rng.uniform(-1, 1, (4, count)) * np.array(recipe.jitter)[:, None] * happens(recipe.jitter_p)
    columns = [
        np.where(happens(recipe.flip), -width, width),
        height,
        centre_x,
        centre_y,
        *np.maximum(1 + jitter[:3], 0),
        jitter[3],
        happens(recipe.grey),
        np.where(happens(recipe.blur), rng.uniform(*BLUR_SIGMA_RANGE, count), NO_BLUR),
        happens(recipe.solarize),
    ]
    return np.stack(columns, axis=1)


def make_views(images: Tensor, parameters: Tensor) -> Tensor:
    """Images are in [0, 1], N × C × H × W."""
    box, others = parameters[:, :4], parameters[:, 4:].T[..., None, None, None]
    brightness, contrast, saturation, hue, grey, sigma, solarize = others
    images = resized_crop(images, box)
    images = (images * brightness).clamp(0, 1)
    images = torch.lerp(luma(images).mean(dim=(2, 3), keepdim=True), images, contrast).clamp(0, 1)
    if images.shape[1] == 3:
        images = torch.lerp(luma(images), images, saturation).clamp(0, 1)
        images = shift_hue(images, hue)
        images = torch.lerp(images, luma(images), grey)
    images = gaussian_blur(images, sigma)
    return torch.where((solarize > 0) & (images >= 0.5), 1 - images, images)


def resized_crop(images: Tensor, box: Tensor) -> Tensor:
    """A box is its width and height as shares of the image's (a negative width mirrors), and its centre."""
    width, height, centre_x, centre_y = box.T
    zero = torch.zeros_like(width)
    theta = torch.stack([width, zero, centre_x, zero, height, centre_y], dim=1).view(-1, 2, 3)
    grid = affine_grid(theta, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    return 0.299 * images[:, 0:1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:3]


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Through HSV, where hue counts sixths of a turn."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    divisor = chroma.clamp(min=1e-8)
    hue = torch.where(value == green, (blue - red) / divisor + 2, (red - green) / divisor + 4)
    hue = torch.where(value == red, (green - blue) / divisor, hue) + 6 * turns
    sector = torch.cat([hue + 5, hue + 3, hue + 1], dim=1)
    sector = sector - 6 * (sector / 6).floor()
    return value - chroma * torch.minimum(sector, 4 - sector).clamp(0, 1)


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    def smoothing(size: int) -> Tensor:
        positions = torch.arange(size, device=images.device)
        exponent = -((positions[:, None] - positions) ** 2) / (2 * sigma**2)
        # Far tails would be denormal numbers, which are slow to multiply.
        return exponent.masked_fill(exponent < -20, -torch.inf).softmax(dim=-1)

    return smoothing(images.shape[2]) @ images @ smoothing(images.shape[3]).mT


def _crop_sizes(rng: np.random.Generator, count: int, aspect: float, smallest: float) -> np.ndarray:
    """The first of several draws that fits in the image, or else the whole image."""
    area = rng.uniform(smallest, 1, (CROP_ATTEMPTS, count))
    ratio = np.exp(rng.uniform(-1, 1, (CROP_ATTEMPTS, count)) * np.log(WIDEST_ASPECT)) / aspect
    sizes = np.sqrt([area * ratio, area / ratio])
    fits = (sizes <= 1).all(axis=0)
    return np.where(fits.any(axis=0), sizes[:, fits.argmax(axis=0), np.arange(count)], 1.0)
