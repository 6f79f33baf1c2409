"""Writing a split's images to one `.npy` file, a chunk at a time. Decoding that was interrupted resumes."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from mers_ray.common.errors import SettingError
from mers_ray.data.images import Findings, ImageFiles, combined, fit
from mers_ray.data.opening import ImageFile
from mers_ray.store.files import digest

CHUNK_BYTES = 2**26
MOST_IMAGES_IN_A_CHUNK = 4096
HEADER_BYTES = 128  # NumPy pads to this, so the header of a longer array fits in its place
HASH_BYTES = 16
TELL_EVERY_SECONDS = 30.0


def state_of_files(paths: Iterable[ImageFile | Path]) -> str:
    """Hash the files' names, sizes and times. The change time moves even if a copy keeps the modification time."""
    state = hashlib.sha256()
    for path in paths:
        with suppress(OSError):
            stat = os.stat(path)  # noqa: PTH116, as a million Path objects take seconds to make
            state.update(repr((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return state.hexdigest()


def write_images(path: Path, images: np.ndarray | ImageFiles, side: int | None) -> tuple[np.ndarray, Findings]:
    """Write the images, scaled and cropped to `side` if it is given. Returns their hashes and the findings."""
    count, height, width, channels = images.shape
    shape = (side or height, side or width, channels)
    image_bytes = int(np.prod(shape))
    chunk = max(1, min(MOST_IMAGES_IN_A_CHUNK, CHUNK_BYTES // image_bytes))
    parts = [slice(start, min(start + chunk, count)) for start in range(0, count, chunk)]
    journal = Journal(path, images, parts)
    path.touch()
    _require_room(path, (count, *shape))
    hashes, findings, told = np.empty((count, HASH_BYTES), dtype=np.uint8), Findings(), time.monotonic()
    with path.open("r+b") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)})
        assert file.tell() == HEADER_BYTES
        for number, part in enumerate(parts):
            if (found := journal.finished.get(number)) is not None:
                pixels = np.frombuffer(file.read((part.stop - part.start) * image_bytes), np.uint8).reshape(-1, *shape)
            else:
                pixels, found = images.read(part) if isinstance(images, ImageFiles) else (images[part], Findings())
                pixels = _resized(pixels, shape)
                file.write(pixels.data)
                file.flush()
                os.fsync(file.fileno())
                journal.add(number, found)
            findings = combined([findings, found])
            hashes[part] = [np.frombuffer(hashlib.sha256(one.data).digest()[:HASH_BYTES], np.uint8) for one in pixels]
            if time.monotonic() - told > TELL_EVERY_SECONDS:
                broken = (
                    f" {len(findings.broken):,} cannot be read, and are named at the end." if findings.broken else ""
                )
                print(f"Decoding images, once: {part.stop:,} of {count:,}.{broken}", file=sys.stderr, flush=True)
                told = time.monotonic()
        file.truncate()
    return hashes, findings


class Journal:
    """A file with a line for each chunk that is safely in the `.npy` file.

    Arrays are quick to write, so they get no lines.
    """

    def __init__(self, npy_file: Path, images: np.ndarray | ImageFiles, parts: list[slice]) -> None:
        self._path, self._states = npy_file.with_suffix(".journal"), []
        self.finished: dict[int, Findings] = {}  # by the chunk's number
        if isinstance(images, ImageFiles):
            self._states = [digest([images.shape[1:], p.start, state_of_files(images.files[p])]) for p in parts]
            if npy_file.exists() and self._path.exists():
                self._read(images)
        self._path.write_text("".join(self._line(number, found) for number, found in self.finished.items()))

    def add(self, number: int, found: Findings) -> None:
        if self._states and not found.broken:
            with self._path.open("a") as file:
                file.write(self._line(number, found))

    def _line(self, number: int, found: Findings) -> str:
        return f"{found.bits} {found.with_more_frames} {self._states[number]}\n"

    def _read(self, images: ImageFiles) -> None:
        """Find the chunks in which an earlier attempt has written what we would write now."""
        numbers = {state: number for number, state in enumerate(self._states)}
        for line in self._path.read_text().splitlines():
            *counts, state = line.split(" ")
            if state in numbers:
                bits, with_more_frames = map(int, counts)
                if not bits or bits == images.depth.bits():  # a file in another chunk may have changed the scale
                    self.finished[numbers[state]] = Findings(bits, with_more_frames)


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
