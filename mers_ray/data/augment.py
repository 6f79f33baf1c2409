"""Pad-and-crop and flip, for each image on its own. Draws are made ahead, so the step has no randomness."""

import numpy as np
import torch
from torch import Tensor


def to_float(images: Tensor) -> Tensor:
    """uint8 N × H × W × C to floats in [0, 1], N × C × H × W, which are channels-last in memory."""
    return images.permute(0, 3, 1, 2) / 255


def draw_moves(rng: np.random.Generator, shape: tuple[int, ...], padding: int, flip: bool) -> np.ndarray:
    """A row shift, a column shift and whether to mirror, along a new last axis."""
    shifts = rng.integers(-padding, padding + 1, (*shape, 2))
    return np.concatenate([shifts, rng.integers(0, 1 + flip, (*shape, 1))], axis=-1)


def gather_augmented(images: Tensor, indices: Tensor, moves: Tensor) -> Tensor:
    """The batch `images[indices]`, shifted over a black border and mirrored, in one gather."""
    _, height, width, _ = images.shape
    rows = torch.arange(height, device=images.device) + moves[:, 0:1]
    columns = torch.arange(width, device=images.device)
    columns = torch.where(moves[:, 2:3] == 1, width - 1 - columns, columns) + moves[:, 1:2]
    source_rows, source_columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    inside = (source_rows == rows)[:, :, None] & (source_columns == columns)[:, None, :]
    pixels = images[indices[:, None, None], source_rows[:, :, None], source_columns[:, None, :]]
    return to_float(pixels * inside[..., None])
