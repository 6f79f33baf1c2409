"""Finding image files, and decoding them to one array."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps

from mers_ray.common.errors import SettingError, one_line

IMAGE_ENDINGS = frozenset(
    f".{ending}"
    for ending in "avif bmp gif jfif jp2 jpe jpeg jpg pbm pgm png ppm tga tif tiff webp".split()  # noqa: SIM905
)
# Photographs that Pillow cannot decode. They are refused by name, since skipping them would lose data.
UNREADABLE_ENDINGS = frozenset({".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"})
LARGEST_DEFAULT_SIDE = 224


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(path: Path) -> bool:
    ending = path.suffix.lower()
    return (ending in IMAGE_ENDINGS or ending in UNREADABLE_ENDINGS) and not is_hidden(path.name)


def image_files(folder: Path) -> list[Path]:
    """The images at any depth, by name."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        found += [Path(parent, name) for name in sorted(names)]
    return list(filter(is_image, found))


def decode(paths: Sequence[Path], side: int | None) -> np.ndarray:
    """RGB images of one size: `side`, the size that all share, or the median shorter side (224 at most)."""
    width, height = (side, side) if side else _default_size(paths)
    images = allocate(len(paths), height, width, 3)
    for index, path in enumerate(paths):
        with _opened(path) as image:
            images[index] = fit(_as_rgb(ImageOps.exif_transpose(image)), width, height)
    return images


def allocate(*shape: int) -> np.ndarray:
    needed, available = int(np.prod(shape)), psutil.virtual_memory().total
    if needed > available:
        raise SettingError(
            "data.image_size",
            f"{shape[0]:,} images of {shape[2]}×{shape[1]} pixels need {needed / 2**30:.0f} GiB, "
            f"and this machine has {available / 2**30:.0f}. Set a smaller size.",
        )
    return np.empty(shape, dtype=np.uint8)


def fit(image: Image.Image, width: int, height: int) -> np.ndarray:
    """Scale to cover the size, and crop the centre."""
    return np.asarray(image if image.size == (width, height) else ImageOps.fit(image, (width, height)))


def _default_size(paths: Sequence[Path]) -> tuple[int, int]:
    sizes = []
    for path in paths:
        with _opened(path) as image:
            sizes.append(image.size)
    if len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_DEFAULT_SIDE:
        return sizes[0]
    side = min(int(np.median(np.min(sizes, axis=1))), LARGEST_DEFAULT_SIDE)
    return side, side


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SettingError(
            "data.root", f"cannot read {path} ({one_line(error)}). Save it as PNG or JPEG, or remove it."
        ) from error
