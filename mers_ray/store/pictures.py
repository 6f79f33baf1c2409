"""The small pictures that a run keeps of its exemplars and embeddings, in place of weights and features."""

import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from mers_ray.common.pictures import as_picture

if TYPE_CHECKING:
    from torch import Tensor

SHEET_CLASSES, SHEET_EXEMPLARS, SHEET_TILE = 10, 8, 32


def exemplar_sheet(exemplars: Sequence[np.ndarray], read: Callable[[np.ndarray], np.ndarray]) -> bytes:
    """Return a PNG with a row of exemplars for each class, the best ranked first. Unused places are white."""
    rows = [indices[:SHEET_EXEMPLARS] for indices in exemplars if len(indices)][:SHEET_CLASSES]
    sheet = Image.new("RGB", (SHEET_TILE * max(map(len, rows)), SHEET_TILE * len(rows)), "white")
    for row, indices in enumerate(rows):
        for column, pixels in enumerate(read(indices)):
            image = as_picture(pixels)
            method = Image.Resampling.NEAREST if max(image.size) <= SHEET_TILE else Image.Resampling.LANCZOS
            sheet.paste(image.resize((SHEET_TILE, SHEET_TILE), method), (column * SHEET_TILE, row * SHEET_TILE))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()


def projection(vectors: np.ndarray) -> "Tensor":
    """Project the vectors onto their first two principal components, in float16."""
    import torch

    from mers_ray.common.randomness import seeded_globals

    with seeded_globals(0, "projection"):
        scores, lengths, _ = torch.pca_lowrank(torch.from_numpy(vectors), q=min(8, *vectors.shape), niter=4)
    return torch.nn.functional.pad(scores * lengths, (0, 2))[:, :2].half()
