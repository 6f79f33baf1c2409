"""Random views for self-supervised training: each image gets its own, with fixed shapes, on the device.

A view is a resized crop, a flip, colour jitter, greyscale, blur and solarisation, in that order. `draw_views` makes
all the random choices on the host, and `make_views` applies them. Every image goes through every operation, with a
neutral value where it should have no effect, so that one CUDA graph serves all batches.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mers_ray.training.image_operations import colour_jitter, draw_boxes, luma, resized_crop

BLUR_SIGMA_RANGE = (0.1, 2.0)
NO_BLUR = 1e-3  # a σ so small that no pixel reaches its neighbour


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
    """count × 11 parameters, in the order that `make_views` unpacks. `aspect` is the images' width / height."""

    def happens(probability: float) -> np.ndarray:
        return rng.random(count) < probability

    width, height, centre_x, centre_y = draw_boxes(rng, count, aspect, recipe.crop_scale)

    jitter = rng.uniform(-1, 1, (4, count)) * np.array(recipe.jitter)[:, None]
    jitter *= happens(recipe.jitter_p)
    brightness, contrast, saturation = np.maximum(1 + jitter[:3], 0)  # factors
    hue = jitter[3]  # a shift, in turns

    width = np.where(happens(recipe.flip), -width, width)
    grey = happens(recipe.grey)
    is_blurred = happens(recipe.blur)
    sigma = np.where(is_blurred, rng.uniform(*BLUR_SIGMA_RANGE, count), NO_BLUR)
    solarize = happens(recipe.solarize)

    box = [width, height, centre_x, centre_y]
    return np.stack([*box, brightness, contrast, saturation, hue, grey, sigma, solarize], axis=1)


def make_views(images: Tensor, parameters: Tensor) -> Tensor:
    """Images and views are in [0, 1], N × C × H × W. `parameters` is N × 11, from `draw_views`."""
    box = parameters[:, :4]
    # Each is N × 1 × 1 × 1, to broadcast over its image.
    brightness, contrast, saturation, hue, grey, sigma, solarize = parameters[:, 4:].T[..., None, None, None]
    images = resized_crop(images, box)
    images = colour_jitter(images, brightness, contrast, saturation, hue)
    if images.shape[1] == 3:
        images = torch.lerp(images, luma(images), grey)
    images = gaussian_blur(images, sigma)
    return torch.where((solarize > 0) & (images >= 0.5), 1 - images, images)


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur each image by its own σ, with one matrix product for each axis."""

    def smoothing(size: int) -> Tensor:
        """N × 1 × size × size. Row i holds the weights of the pixels that pixel i averages."""
        positions = torch.arange(size, device=images.device)
        offsets = positions[:, None] - positions
        exponent = -(offsets**2) / (2 * sigma**2)
        # Far tails would be denormal numbers, which are slow to multiply.
        return exponent.masked_fill(exponent < -20, -torch.inf).softmax(dim=-1)

    height, width = images.shape[2:]
    return smoothing(height) @ images @ smoothing(width).mT
