"""Converting images that are already in memory to uint8 arrays of N × height × width × channels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from mers_ray.common.pictures import as_picture
from mers_ray.data.image_size import common_size
from mers_ray.data.images import as_rgb, fit

CHANNELS = (1, 3, 4)
WANTED_SHAPE = "N × height × width, with 1, 3 or 4 channels after N or last, or with none"
# Fractional values whose maximum is between 1 and this are on an unknown scale. Read as 0 to 255, they are near black.
DIMMEST_WHITE = 32
CHUNK_IMAGES = 256


class ArrayError(ValueError):
    """A data set gave unusable arrays. The message completes a sentence that begins "the data set gave"."""


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def as_uint8(splits: Mapping[str, Any], side: int | None) -> dict[str, np.ndarray]:
    """Convert all splits, with one scale for their values. If the images differ in size, they are fitted to `side`."""
    # Each split becomes a list of arrays of images. A list of single images may have many sizes.
    blocks = {name: _blocks(images) for name, images in splits.items()}
    every_block = [block for of_split in blocks.values() for block in of_split]
    factor = _factor(every_block)
    blocks = {name: [_converted(block, factor) for block in of_split] for name, of_split in blocks.items()}
    if any(len(of_split) > 1 for of_split in blocks.values()):
        return _stacked(blocks, side)
    arrays = {name: block for name, (block,) in blocks.items()}
    if len({array.shape[3 if side else 1 :] for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{name} images of shape {array.shape[1:]}" for name, array in arrays.items())
        raise ArrayError(f"{shapes}. All must have the same channels, and the same size unless data.image_size is set.")
    return arrays


def _blocks(images: Any) -> list[np.ndarray]:
    is_list = isinstance(images, list | tuple) or getattr(images, "dtype", None) == np.dtype(object)
    if not is_list:
        return [_channels_last(as_array(images))]
    return [_channels_last(as_array(_without_palette(image))[None], len(images)) for image in images]


def _without_palette(image: Any) -> Any:
    return as_rgb(image) if isinstance(image, Image.Image) and image.mode != "L" else image


def _channels_last(block: np.ndarray, count: int | None = None) -> np.ndarray:
    if block.dtype.kind in "buif":
        if block.ndim == 3:
            return block[..., None]
        if block.ndim == 4 and block.shape[3] in CHANNELS[:2]:
            return block
        if block.ndim == 4 and block.shape[1] in CHANNELS:
            return block.transpose(0, 2, 3, 1)
        if block.ndim == 4 and block.shape[3] in CHANNELS:
            return block
    shape = block.shape if count is None else (count, *block.shape[1:])
    raise ArrayError(f"{block.dtype} images of shape {shape}. They must be numbers, {WANTED_SHAPE}.")


def _factor(blocks: list[np.ndarray]) -> int:
    """Return the factor that brings the values to the range 0 to 255. Images in uint8 are in that range already."""
    others = [block for block in blocks if block.dtype != np.uint8]
    if not others:
        return 1
    darkest = float(np.min([block.min() for block in others]))
    brightest = float(np.max([block.max() for block in others]))
    if darkest >= 0 and brightest <= 1:
        return 255
    if darkest >= 0 and brightest <= 255 and (brightest >= DIMMEST_WHITE or not any(np.any(b % 1) for b in others)):
        return 1
    raise ArrayError(
        f"{others[0].dtype} images with values from {darkest:g} to {brightest:g}. They must lie from 0 to 1, or from "
        "0 to 255. Leave normalisation to the model."
    )


def _converted(block: np.ndarray, factor: int) -> np.ndarray:
    if block.dtype != np.uint8:
        values, block = block, np.empty(block.shape, np.uint8)
        for start in range(0, len(block), CHUNK_IMAGES):  # all images as floats might not fit in memory
            part = slice(start, start + CHUNK_IMAGES)
            block[part] = np.rint(values[part].astype(np.float32) * factor)
    if block.shape[3] == 4:
        return np.stack([np.asarray(as_rgb(Image.fromarray(image))) for image in block])
    return block


def _stacked(blocks: dict[str, list[np.ndarray]], side: int | None) -> dict[str, np.ndarray]:
    """Stack each split's images at one size, and in colour if any image is in colour."""
    images = {name: [image for block in of_split for image in block] for name, of_split in blocks.items()}
    shapes = [image.shape for of_split in images.values() for image in of_split]
    if len(set(shapes)) == 1:
        return {name: np.stack(of_split) for name, of_split in images.items()}
    width, height = (side, side) if side else common_size([(width, height) for height, width, _ in shapes])
    mode = "RGB" if any(channels == 3 for *_, channels in shapes) else "L"

    def fitted(image: np.ndarray) -> np.ndarray:
        picture = as_picture(image).convert(mode)
        return fit(picture, width, height).reshape(height, width, -1)

    return {name: np.stack([fitted(image) for image in of_split]) for name, of_split in images.items()}
