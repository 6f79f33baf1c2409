"""Writing a split's images to one `.npy` file, a chunk at a time. Decoding that was cut short carries on."""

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


def write_images(path: Path, images: np.ndarray | ImageFiles, side: int | None) -> tuple[np.ndarray, Findings]:
    """Returns a hash of each image, and what was found out about the files. `side` scales and crops them."""
    count, height, width, channels = images.shape
    shape = (side or height, side or width, channels)
    image_bytes = int(np.prod(shape))
    chunk = max(1, min(MOST_IMAGES_IN_A_CHUNK, CHUNK_BYTES // image_bytes))
    parts = [slice(start, min(start + chunk, count)) for start in range(0, count, chunk)]
    states = [digest([shape, state_of_files(images.paths[p])]) for p in parts] if isinstance(images, ImageFiles) else []
    journal = path.with_suffix(".journal")  # a line for each chunk of files that is safely on disk
    findings = _finished_chunks(journal, images, states) if isinstance(images, ImageFiles) and path.exists() else []
    done = len(findings)
    journal.write_text("".join(map(_journal_line, findings, states)))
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
                pixels, found = images.read(part) if isinstance(images, ImageFiles) else (images[part], Findings())
                pixels = _resized(pixels, shape)
                findings.append(found)
                file.write(pixels.data)
                file.flush()
                os.fsync(file.fileno())
                if states:
                    lines.write(_journal_line(found, states[number]))
                    lines.flush()
            hashes[part] = [np.frombuffer(hashlib.sha256(one.data).digest()[:HASH_BYTES], np.uint8) for one in pixels]
            if time.monotonic() - told > TELL_EVERY_SECONDS:
                print(f"Decoding images, once: {part.stop:,} of {count:,}.", file=sys.stderr, flush=True)
                told = time.monotonic()
        file.truncate()
    return hashes, combined(findings)


def _journal_line(found: Findings, state: str) -> str:
    return f"{found.bits} {found.with_more_frames} {state}\n"


def _finished_chunks(journal: Path, images: ImageFiles, states: list[str]) -> list[Findings]:
    """The findings of the first chunks, as far as an earlier attempt has written what we would write now."""
    lines = journal.read_text().splitlines() if journal.exists() else []
    finished = []
    for line, state in zip(lines, states, strict=False):
        if not line.endswith(f" {state}"):
            break
        bits, with_more_frames, _ = line.split()
        found = Findings(int(bits), int(with_more_frames))
        if found.bits and found.bits != images.depth.bits():  # a file in another chunk has changed the scale
            break
        finished.append(found)
    return finished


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
