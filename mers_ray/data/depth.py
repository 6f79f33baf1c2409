"""How many bits the 16-bit images of a data set really use.

A 12-bit camera writes the values 0 to 4,095 into a 16-bit file. Scaled as 16 bits, its images would be almost black.
All images get the same scale, because their brightness may be what tells the classes apart.
"""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from mers_ray.common.errors import SettingError
from mers_ray.data.opening import BrokenImageError, ImageFile, read_image

USUAL_BITS = (8, 10, 12, 14, 16)
FULL_BITS = 16
ALMOST_BLACK = 16  # an image is almost black if its brightest pixel is below this, out of 255
MOST_ALMOST_BLACK = 0.9  # share of the images; above it, a few outliers have set the scale
SIXTEEN_BIT_CHANNELS = re.compile(r";16[BLN]")  # in Pillow's name for a file's layout, such as `RGB;16B`


class Peak(NamedTuple):
    """An image's brightest pixel."""

    value: int
    path: str
    is_grey: bool


class Depth:
    """The bits in use, which all splits of a data set share.

    The files are read only once a 16-bit image has been met.
    """

    def __init__(self, files: Sequence[ImageFile]) -> None:
        self._files = files
        self._bits: int | None = None
        self._lock = threading.Lock()  # images are decoded in threads

    def bits(self) -> int:
        with self._lock:
            if self._bits is None:
                self._bits = _bits_in_use(self._files)
            return self._bits


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def is_deep(image: Image.Image) -> bool:
    """Whether the file has over 8 bits for each channel. Ask before the image is loaded, which clears `tile`."""
    layout = str(getattr(image, "tile", [])[:1])
    return is_deep_grey(image) or bool(SIXTEEN_BIT_CHANNELS.search(layout))


def deep_pixels(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    darkest, brightest = int(pixels.min()), int(pixels.max())
    if darkest < 0 or brightest >= 2**FULL_BITS:
        raise ValueError(f"its values run from {darkest:,} to {brightest:,}, and only 0 to 65,535 have a known scale")
    return pixels


def _bits_in_use(files: Sequence[ImageFile]) -> int:
    """Return the smallest of the usual bit depths that holds the brightest pixel of all files."""
    peaks = []
    for file in files:
        with suppress(BrokenImageError):  # decoding names it, if a run uses it
            if peak := read_image(file, partial(_peak, path=str(file))):
                peaks.append(peak)
    if not peaks:
        return FULL_BITS
    brightest = max(peaks)
    bits = min(bits for bits in USUAL_BITS if brightest.value < 2**bits)

    in_colour = [peak for peak in peaks if not peak.is_grey]
    if in_colour and bits < FULL_BITS:
        raise SettingError(
            "data.root",
            f"the 16-bit images use only {bits} bits. With colour or transparency, as in {in_colour[0].path}, only the "
            "upper 8 of the 16 can be decoded, which would leave them dark. Save them with 8 bits for each channel.",
        )
    almost_black = [peak for peak in peaks if peak.value >> (bits - 8) < ALMOST_BLACK]
    if bits > 8 and len(almost_black) > MOST_ALMOST_BLACK * len(peaks):
        raise SettingError(
            "data.root",
            f"{len(almost_black):,} of the {len(peaks):,} 16-bit images have no value above "
            f"{max(almost_black).value:,}, but {brightest.path} reaches {brightest.value:,}. On one scale they would "
            "be almost black. Remove the few bright images, or save all images with 8 bits.",
        )
    return bits


def _peak(image: Image.Image, path: str) -> Peak | None:
    if not is_deep(image):
        return None
    if not is_deep_grey(image):
        upper_byte = int(np.asarray(image.convert("RGB")).max())  # Pillow has dropped the lower one
        return Peak(upper_byte << 8, path, is_grey=False)
    return Peak(int(deep_pixels(image).max()), path, is_grey=True)
