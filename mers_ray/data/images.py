"""Decoding image files to 8-bit RGB images of one size."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mers_ray.common.limits import usable_cpus
from mers_ray.data.depth import Depth, is_deep, is_deep_grey
from mers_ray.data.formats import opened

LARGEST_DEFAULT_SIDE = 224
SMALLEST_SIDE_FOR_THREADS = 100  # smaller images spend their time in Python, where threads only get in the way
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class Findings(NamedTuple):
    """What decoding has found out about some files."""

    bits: int = 0  # that the 16-bit images were scaled from, or 0 if there were none
    with_more_frames: int = 0  # files of which only the first frame was read


class ImageFiles:
    """Stands in for a uint8 array of RGB images. A slice of it decodes them."""

    def __init__(self, paths: Sequence[str | Path], width: int, height: int, depth: Depth | None = None) -> None:
        self.paths, self.shape = paths, (len(paths), height, width, 3)
        self.depth = depth or Depth(paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, part: slice) -> np.ndarray:
        return self.read(part)[0]

    def read(self, part: slice) -> tuple[np.ndarray, Findings]:
        with ThreadPoolExecutor(usable_cpus() if self.shape[1] >= SMALLEST_SIDE_FOR_THREADS else 1) as pool:
            images, findings = zip(*pool.map(self._decode, self.paths[part]), strict=True)
        return np.stack(images), combined(findings)

    def _decode(self, path: str | Path) -> tuple[np.ndarray, Findings]:
        with opened(path) as image:
            bits = self.depth.bits() if is_deep(image) else 0
            # A phone's JPEG is an MPO file whose second frame is a preview or a depth map.
            has_more_frames = getattr(image, "is_animated", False) and image.format not in ("MPO", "PSD")
            upright = ImageOps.exif_transpose(image)
            pixels = fit(_as_rgb(upright, bits), self.shape[2], self.shape[1])
        return pixels, Findings(bits, int(has_more_frames))


def combined(findings: Sequence[Findings]) -> Findings:
    bits = max((found.bits for found in findings), default=0)
    return Findings(bits, sum(found.with_more_frames for found in findings))


def as_one_size(splits: Sequence[Sequence[str | Path]], side: int | None) -> list[ImageFiles]:
    """At `side`, the size that all share, or the median shorter side (224 at most)."""
    all_paths = [path for paths in splits for path in paths]
    width, height = (side, side) if side else _default_size(all_paths)
    depth = Depth(all_paths)
    return [ImageFiles(paths, width, height, depth) for paths in splits]


def fit(image: Image.Image, width: int, height: int) -> np.ndarray:
    """Scale to cover the size, and crop the centre."""
    return np.asarray(image if image.size == (width, height) else ImageOps.fit(image, (width, height)))


def _default_size(paths: Sequence[str | Path]) -> tuple[int, int]:
    sizes = [_upright_size(path) for path in paths]
    if len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_DEFAULT_SIDE:
        return sizes[0]
    side = min(int(np.median(np.min(sizes, axis=1))), LARGEST_DEFAULT_SIDE)
    return side, side


def _upright_size(path: str | Path) -> tuple[int, int]:
    with opened(path) as image:
        width, height = image.size
        # Pillow gives a TIFF's size after the turn. A square is spared the look, which may decode the whole image.
        if image.format == "TIFF" or width == height:
            return width, height
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
    return (height, width) if is_turned else (width, height)


def _as_rgb(image: Image.Image, bits: int) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if is_deep_grey(image):  # Pillow would clip 16 bits to 8, not scale them
        image = Image.fromarray((np.asarray(image) >> (bits - 8)).astype(np.uint8))
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
