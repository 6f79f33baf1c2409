"""From our arrays of pixels to Pillow's images."""

import numpy as np
from PIL import Image


def as_picture(pixels: np.ndarray) -> Image.Image:
    """`pixels` are uint8, height × width × channels. Pillow takes a grey image without its axis of channels."""
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
