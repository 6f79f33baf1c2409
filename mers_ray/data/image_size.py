"""The size at which images are read if `data.image_size` is not set."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from mers_ray.common.randomness import stream
from mers_ray.data.opening import QUARTER_TURNS, BrokenImageError, ImageFile, orientation, read_image

LARGEST_DEFAULT_SIDE = 224
SAMPLED_FILES = 1000

Size = tuple[int, int]  # width and height


def common_size(sizes: Sequence[Size]) -> Size:
    """Return the size that all images share, or else a square of the median shorter side. No side is above 224."""
    if len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_DEFAULT_SIDE:
        return sizes[0]
    side = min(int(np.median(np.min(sizes, axis=1))), LARGEST_DEFAULT_SIDE)
    return side, side


def common_size_of_files(files: Sequence[ImageFile]) -> Size:
    """Return the `common_size` of the files. A sample settles most large data sets, so unused files stay unopened."""
    if len(files) > SAMPLED_FILES:
        sample = _sizes([files[row] for row in stream(0, "image size").choice(len(files), SAMPLED_FILES, False)])
        if len(sample) > SAMPLED_FILES / 2:
            # The median of all files lies outside these two with a chance below 1e-17 (Hoeffding's inequality).
            low, high = np.quantile(np.min(sample, axis=1).clip(max=LARGEST_DEFAULT_SIDE), [0.3, 0.7])
            if common_size(sample) == (low, low) == (high, high):
                return common_size(sample)
    return common_size(_sizes(files) or [(1, 1)])


def _sizes(files: Sequence[ImageFile]) -> list[Size]:
    sizes = []
    for file in files:
        with suppress(BrokenImageError):  # decoding names it, if a run uses it
            sizes.append(read_image(file, _upright_size))
    return sizes


def _upright_size(image: Image.Image) -> Size:
    width, height = image.size
    # Pillow gives a TIFF's size after the turn. A square needs no EXIF, whose reading may decode the whole image.
    if image.format == "TIFF" or width == height:
        return width, height
    return (height, width) if orientation(image) in QUARTER_TURNS else (width, height)
