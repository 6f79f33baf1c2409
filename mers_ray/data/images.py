"""Decoding image files to 8-bit RGB images of one size."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from mers_ray.common.limits import usable_cpus
from mers_ray.data.depth import FULL_BITS, Depth, deep_pixels, is_deep, is_deep_grey
from mers_ray.data.opening import BrokenImageError, ImageFile, has_more_frames, read_image, upright

SMALLEST_SIDE_FOR_THREADS = 100  # smaller images spend their time in Python, where threads only get in the way


class Findings(NamedTuple):
    """What decoding has found out about some files."""

    bits: int = 0  # the depth that the 16-bit images were scaled from, or 0 if there were none
    with_more_frames: int = 0  # files of which only the first frame was read
    broken: tuple[str, ...] = ()  # each file that could not be read, with the cause


class ImageFiles:
    """Image files that stand in for a uint8 array of RGB images, and are decoded when they are read."""

    def __init__(self, files: Sequence[ImageFile], width: int, height: int, depth: Depth) -> None:
        self.files, self.shape, self.depth = files, (len(files), height, width, 3), depth

    def read(self, part: slice) -> tuple[np.ndarray, Findings]:
        """Decode some files.

        A broken one gives a black image and a finding, so that one pass finds all broken files.
        """
        with ThreadPoolExecutor(usable_cpus() if self.shape[1] >= SMALLEST_SIDE_FOR_THREADS else 1) as pool:
            images, findings = zip(*pool.map(self._decode_file, self.files[part]), strict=True)
        return np.stack(images), combined(findings)

    def _decode_file(self, file: ImageFile) -> tuple[np.ndarray, Findings]:
        try:
            return read_image(file, self._decode)
        except BrokenImageError as error:
            return np.zeros(self.shape[1:], np.uint8), Findings(broken=(str(error),))

    def _decode(self, image: Image.Image) -> tuple[np.ndarray, Findings]:
        bits = self.depth.bits() if is_deep(image) else 0
        pixels = fit(as_rgb(upright(image), bits), self.shape[2], self.shape[1])
        return pixels, Findings(bits, int(has_more_frames(image)))


def combined(findings: Sequence[Findings]) -> Findings:
    return Findings(
        bits=max((found.bits for found in findings), default=0),
        with_more_frames=sum(found.with_more_frames for found in findings),
        broken=tuple(file for found in findings for file in found.broken),
    )


def fit(image: Image.Image, width: int, height: int) -> np.ndarray:
    """Scale to cover the size, and crop the centre."""
    return np.asarray(image if image.size == (width, height) else ImageOps.fit(image, (width, height)))


def as_rgb(image: Image.Image, bits: int = FULL_BITS) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if is_deep_grey(image):  # Pillow would clip 16 bits to 8, not scale them
        image = Image.fromarray((deep_pixels(image) >> (bits - 8)).astype(np.uint8))
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        with suppress(ValueError):  # the transparency does not fit the palette
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
