"""Images on their way to the device. A small split stays there, and a large one is read from disk as needed."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

# A split up to this size stays on the device. TinyImageNet fits, and 10,000 images of 224 pixels do not.
MOST_RESIDENT_BYTES = 5 * 2**28
CHUNK_IMAGES = 1024
READING_THREADS = 8  # a solid-state disk reaches its speed only with several reads under way

# A step's random choices by name, with a row for each image. `image` holds the images' indices.
Draws = dict[str, Tensor]
EpochDraws = dict[str, np.ndarray]  # the same for all of an epoch's steps: steps × rows × …


class DiskImages:
    """A uint8 `.npy` file that is read by index.

    If it were memory-mapped, every page read would count as used memory.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], offset: int) -> None:
        self.shape, self._path, self._offset = shape, path, offset

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        images = np.empty((len(indices), *self.shape[1:]), dtype=np.uint8)

        def read(first: int) -> None:
            for image, index in zip(images[first::READING_THREADS], indices[first::READING_THREADS], strict=True):
                if os.preadv(file.fileno(), [image], self._offset + int(index) * image.nbytes) != image.nbytes:
                    raise OSError(f"{self._path} was cut short while in use")

        with self._path.open("rb") as file, ThreadPoolExecutor(READING_THREADS) as pool:
            list(pool.map(read, range(READING_THREADS)))
        return images


class ReadByIndex(Protocol):
    shape: tuple[int, ...]

    def __len__(self) -> int: ...

    def __getitem__(self, indices: np.ndarray) -> np.ndarray: ...


Images = np.ndarray | ReadByIndex  # uint8, N × height × width × channels


def to_float(images: Tensor) -> Tensor:
    """Convert uint8 N × H × W × C to floats in [0, 1] of N × C × H × W, which are channels-last in memory."""
    return images.permute(0, 3, 1, 2) / 255


def step_by_step(draws: EpochDraws, device: torch.device) -> Iterator[Draws]:
    """Yield each step's draws. The whole epoch's go to the device at once, so that no step waits for a copy."""
    on_device = {name: torch.tensor(array, device=device) for name, array in draws.items()}
    for step in range(len(draws["image"])):
        yield {name: tensor[step] for name, tensor in on_device.items()}


def open_images(path: Path) -> Images:
    mapped = np.load(path, mmap_mode="r")
    if mapped.nbytes > MOST_RESIDENT_BYTES:
        return DiskImages(path, mapped.shape, mapped.offset)
    # Copy-on-write, because torch wants writable arrays. Nothing writes, so the pages stay shared.
    return np.load(path, mmap_mode="c")


class Pixels:
    """A split's images, as tensors on a device."""

    def __init__(self, images: Images, device: torch.device) -> None:
        self.images, self.device = images, device
        self.resident = _on_device(images, device) if isinstance(images, np.ndarray) else None

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        if self.resident is not None:
            return self.resident[indices]
        return torch.from_numpy(self.images[indices]).to(self.device)

    def chunks(self, indices: np.ndarray) -> Iterator[Tensor]:
        """Yield the images in order: all at once if they are on the device, or else in chunks that are sure to fit."""
        if self.resident is not None:
            return iter([self[indices]] if len(indices) else [])  # not lazy: sending indices waits for the device
        return (self[indices[start : start + CHUNK_IMAGES]] for start in range(0, len(indices), CHUNK_IMAGES))


_uploaded: dict[tuple[Path, torch.device], Tensor] = {}


def _on_device(images: np.ndarray, device: torch.device) -> Tensor:
    """Move the images to the device. A process sends a data set to its GPU once, for all its runs on that data."""
    if device.type == "cpu" or not isinstance(images, np.memmap):
        return torch.from_numpy(images).to(device)
    file = Path(str(images.filename))  # the name of its folder is a hash of the content
    for key in [key for key in _uploaded if key[0].parent != file.parent]:
        del _uploaded[key]
    if (file, device) not in _uploaded:
        _uploaded[file, device] = torch.from_numpy(images).to(device)
    return _uploaded[file, device]


class Feed:
    """Makes `source[draws["image"]]` the images of a step. `source` stays the same tensor, as a CUDA graph requires."""

    def __init__(self, pixels: Pixels, most_rows: int) -> None:
        self._pixels = pixels
        self.source = pixels[np.zeros(most_rows, dtype=np.int64)] if pixels.resident is None else pixels.resident

    def __call__(self, draws: EpochDraws) -> Iterator[Draws]:
        """Yield each step's draws, on the device. They are valid until the next ones are taken."""
        if self._pixels.resident is not None:
            yield from step_by_step(draws, self.source.device)
            return
        # From disk, each step's images are copied to the first rows of `source`, and the next are read meanwhile.
        indices, read = draws["image"], self._pixels.images.__getitem__
        steps, rows = indices.shape
        in_source = draws | {"image": np.tile(np.arange(rows), (steps, 1))}
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(read, indices[0])
            for step, of_step in enumerate(step_by_step(in_source, self.source.device)):
                self.source[:rows].copy_(torch.from_numpy(coming.result()))
                if step + 1 < steps:
                    coming = ahead.submit(read, indices[step + 1])
                yield of_step
