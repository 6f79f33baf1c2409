"""Random views for self-supervised training: each image gets its own, with fixed shapes, on the device.

A view is a resized crop, a flip, colour jitter, greyscale, blur and solarisation, in that order. `draw_views` makes
all the random choices on the host, and `make_views` applies them. Every image goes through every operation, with a
neutral value where it should have no effect, so that one CUDA graph serves all batches.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

CROP_ATTEMPTS = 10
WIDEST_ASPECT = 4 / 3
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

    width, height = _crop_sizes(rng, count, aspect, recipe.crop_scale)
    # An image runs from −1 to 1, so these centres keep the crop inside it.
    centre_x = rng.uniform(width - 1, 1 - width)
    centre_y = rng.uniform(height - 1, 1 - height)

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
    images = (images * brightness).clamp(0, 1)
    mean_luma = luma(images).mean(dim=(2, 3), keepdim=True)
    images = torch.lerp(mean_luma, images, contrast).clamp(0, 1)
    if images.shape[1] == 3:
        images = torch.lerp(luma(images), images, saturation).clamp(0, 1)
        images = shift_hue(images, hue)
        images = torch.lerp(images, luma(images), grey)
    images = gaussian_blur(images, sigma)
    return torch.where((solarize > 0) & (images >= 0.5), 1 - images, images)


def resized_crop(images: Tensor, box: Tensor) -> Tensor:
    """`box` is N × 4: width and height as shares of the image's (a negative width mirrors), and the centre."""
    width, height, centre_x, centre_y = box.T
    zero = torch.zeros_like(width)
    theta = torch.stack([width, zero, centre_x, zero, height, centre_y], dim=1).view(-1, 2, 3)
    grid = affine_grid(theta, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def luma(images: Tensor) -> Tensor:
    """The images in grey, N × 1 × H × W."""
    if images.shape[1] == 1:
        return images
    return 0.299 * images[:, 0:1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:3]


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turn each pixel's colour round the colour wheel, by way of HSV."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    divisor = chroma.clamp(min=1e-8)

    # Hue counts sixths of a turn: red is at 0, green at 2 and blue at 4. The brightest channel says which is nearest.
    near_red = (green - blue) / divisor
    near_green = (blue - red) / divisor + 2
    near_blue = (red - green) / divisor + 4
    hue = torch.where(value == red, near_red, torch.where(value == green, near_green, near_blue))
    hue = hue + 6 * turns

    # Back to RGB: a channel is at `value` within a sixth of its own hue, and lower by `chroma` beyond two sixths.
    sector = torch.cat([hue + 5, hue + 3, hue + 1], dim=1)
    sector = sector - 6 * (sector / 6).floor()  # modulo 6
    dimming = torch.minimum(sector, 4 - sector).clamp(0, 1)
    return value - chroma * dimming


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


def _crop_sizes(rng: np.random.Generator, count: int, aspect: float, smallest: float) -> np.ndarray:
    """2 × count widths and heights, as shares: the first of several draws that fits, or else the whole image."""
    draws = (CROP_ATTEMPTS, count)
    area = rng.uniform(smallest, 1, draws)
    log_ratio = rng.uniform(-1, 1, draws) * np.log(WIDEST_ASPECT)
    ratio = np.exp(log_ratio) / aspect
    sizes = np.sqrt([area * ratio, area / ratio])  # 2 × attempts × count
    fits = (sizes <= 1).all(axis=0)
    first_fit = fits.argmax(axis=0)
    return np.where(fits.any(axis=0), sizes[:, first_fit, np.arange(count)], 1.0)
