"""Writing a split's images to one `.npy` file, a chunk at a time. Decoding that was cut short carries on."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import Image

from mers_ray.common.errors import SettingError
from mers_ray.data.images import ImageFiles, fit
from mers_ray.store.files import digest

CHUNK_BYTES = 2**26
MOST_IMAGES_IN_A_CHUNK = 4096
HEADER_BYTES = 128  # NumPy pads to this, so the header of a longer array fits in its place
HASH_BYTES = 16
TELL_EVERY_SECONDS = 30.0


def state_of_files(paths: Iterable[str | Path]) -> str:
    """The change time moves even when a copy keeps a file's size and modification time."""
    state = hashlib.sha256()
    for path in paths:
        with suppress(FileNotFoundError):
            stat = os.stat(path)  # noqa: PTH116, as a million Path objects take seconds to make
            state.update(repr((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return state.hexdigest()


def write_images(path: Path, images: np.ndarray | ImageFiles, side: int | None) -> np.ndarray:
    """Returns a hash of each image. `side` scales and crops them."""
    count, height, width, channels = images.shape
    shape = (side or height, side or width, channels)
    image_bytes = int(np.prod(shape))
    chunk = max(1, min(MOST_IMAGES_IN_A_CHUNK, CHUNK_BYTES // image_bytes))
    parts = [slice(start, min(start + chunk, count)) for start in range(0, count, chunk)]
    states = [digest([shape, state_of_files(images.paths[p])]) for p in parts] if isinstance(images, ImageFiles) else []
    journal = path.with_suffix(".journal")  # the state of the files in each chunk that is safely on disk
    earlier = journal.read_text().split() if journal.exists() and path.exists() else []
    done = sum(takewhile(bool, map(str.__eq__, earlier, states)))
    journal.write_text("".join(f"{state}\n" for state in states[:done]))
    path.touch()
    _require_room(path, (count, *shape))
    hashes, told = np.empty((count, HASH_BYTES), dtype=np.uint8), time.monotonic()
    with path.open("r+b") as file, journal.open("a") as lines:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)})
        assert file.tell() == HEADER_BYTES
        for number, part in enumerate(parts):
            if number < done:
                pixels = np.frombuffer(file.read((part.stop - part.start) * image_bytes), np.uint8).reshape(-1, *shape)
            else:
                pixels = _resized(images[part], shape)
                file.write(pixels.data)
                file.flush()
                os.fsync(file.fileno())
                print(*states[number : number + 1], file=lines, flush=True)
            hashes[part] = [np.frombuffer(hashlib.sha256(one.data).digest()[:HASH_BYTES], np.uint8) for one in pixels]
            if time.monotonic() - told > TELL_EVERY_SECONDS:
                print(f"Decoding images, once: {part.stop:,} of {count:,}.", file=sys.stderr, flush=True)
                told = time.monotonic()
        file.truncate()
    return hashes


def _resized(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if images.shape[1:] == shape:
        return np.ascontiguousarray(images)
    pictures = (Image.fromarray(image if shape[2] == 3 else image[..., 0]) for image in images)
    return np.stack([fit(picture, shape[1], shape[0]).reshape(shape) for picture in pictures])


def _require_room(path: Path, shape: tuple[int, ...]) -> None:
    needed, free = int(np.prod(shape)) - path.stat().st_size, shutil.disk_usage(path).free
    if needed > free:
        raise SettingError(
            "data.image_size",
            f"{shape[0]:,} images of {shape[2]}×{shape[1]} pixels need {needed / 1e9:,.1f} GB in {path.parents[1]}, "
            f"which has {free / 1e9:,.1f} GB free. Set a smaller size, or put MERS_RAY_CACHE on a larger disk.",
        )
