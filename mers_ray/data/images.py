"""Finding image files, and decoding them."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import joblib
import numpy as np
from PIL import Image, ImageOps

from mers_ray.common.errors import SettingError, one_line

IMAGE_ENDINGS = frozenset(
    f".{ending}"
    for ending in "avif bmp gif jfif jp2 jpe jpeg jpg pbm pgm png ppm tga tif tiff webp".split()  # noqa: SIM905
)
# Photographs that Pillow cannot decode. They are refused by name, since skipping them would lose data.
UNREADABLE_ENDINGS = frozenset({".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"})
LARGEST_DEFAULT_SIDE = 224
SMALLEST_SIDE_FOR_THREADS = 100  # smaller images spend their time in Python, where threads only get in the way


class ImageFiles:
    """Stands in for a uint8 array of RGB images. A slice of it decodes them."""

    def __init__(self, paths: Sequence[str | Path], width: int, height: int) -> None:
        self.paths, self.shape = paths, (len(paths), height, width, 3)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, part: slice) -> np.ndarray:
        with ThreadPoolExecutor(joblib.cpu_count() if self.shape[1] >= SMALLEST_SIDE_FOR_THREADS else 1) as pool:
            return np.stack(list(pool.map(self._decode, self.paths[part])))

    def _decode(self, path: str | Path) -> np.ndarray:
        with _opened(path) as image:
            return fit(_as_rgb(ImageOps.exif_transpose(image)), self.shape[2], self.shape[1])


def as_one_size(splits: Sequence[Sequence[str | Path]], side: int | None) -> list[ImageFiles]:
    """At `side`, the size that all share, or the median shorter side (224 at most)."""
    size = (side, side) if side else _default_size([path for paths in splits for path in paths])
    return [ImageFiles(paths, *size) for paths in splits]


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


def fit(image: Image.Image, width: int, height: int) -> np.ndarray:
    """Scale to cover the size, and crop the centre."""
    return np.asarray(image if image.size == (width, height) else ImageOps.fit(image, (width, height)))


def _default_size(paths: Sequence[str | Path]) -> tuple[int, int]:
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
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SettingError(
            "data.root", f"cannot read {path} ({one_line(error)}). Save it as PNG or JPEG, or remove it."
        ) from error
