"""Decoded images in the user's cache: made once, memory-mapped by every run, and named by content."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from mers_ray.common.errors import SettingError
from mers_ray.data.base import SCENARIO_SETTINGS, Dataset, Splits, cache_folder
from mers_ray.data.images import allocate, fit
from mers_ray.store.code import code_digest
from mers_ray.store.files import atomic_write, digest, read_json, write_json

SPLITS = ("train", "test")
ARRAYS = ("images", "labels", "hashes")


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # uint8, N × height × width × channels
    labels: np.ndarray
    hashes: np.ndarray  # 16 bytes for each image, so that any subset has a quick fingerprint

    def fingerprint(self, indices: np.ndarray | slice) -> str:
        content = hashlib.sha256(self.hashes[indices].tobytes()).hexdigest()
        return digest([content, self.images.shape[1:]])


@dataclass(frozen=True)
class Decoded:
    key: str
    train: Split
    test: Split
    class_names: list[str]


def source_key(dataset: Dataset) -> str:
    """Equal for data settings that load the same images."""
    return digest([dataset.model_dump(exclude=set(SCENARIO_SETTINGS)), code_digest(type(dataset))])


def open_decoded(dataset: Dataset, known_key: str | None = None) -> Decoded:
    """A worker passes the key that the planner found, and so does not look at the source files again."""
    if known_key and (decoded := _read(known_key)):
        return decoded
    index = cache_folder() / "decoded" / f"{source_key(dataset)}.json"
    index.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(index.with_suffix(".lock")):
        entry, files = read_json(index), _state_of_files(dataset)
        if entry and files and entry["files"] == files and (decoded := _read(entry["key"])):
            return decoded
        key = _write(dataset, dataset.load())
        write_json(index, {"files": files or _state_of_files(dataset), "key": key})
    decoded = _read(key)
    assert decoded is not None
    return decoded


def _state_of_files(dataset: Dataset) -> str | None:
    files = dataset.files() if dataset.is_present() else None
    if files is None:
        return None
    # The change time moves even when a copy keeps a file's size and modification time.
    states = [(str(path), path.stat()) for path in files if path.exists()]
    listing = sorted((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in states)
    return digest([listing, code_digest(_as_split)])


def _path(key: str, name: str) -> Path:
    return cache_folder() / "decoded" / key / name


def _read(key: str) -> Decoded | None:
    if not (about := read_json(_path(key, "classes.json"))):
        return None
    try:
        # Copy-on-write, because torch wants writable arrays. Nothing writes, so the pages stay shared.
        train, test = (
            Split(*(np.load(_path(key, f"{split}_{array}.npy"), mmap_mode="c") for array in ARRAYS)) for split in SPLITS
        )
    except (FileNotFoundError, ValueError, EOFError):
        return None
    return Decoded(key, train, test, about["names"])


def _write(dataset: Dataset, loaded: Splits) -> str:
    names = [str(name) for name in loaded.class_names]
    train = _as_split(dataset, loaded.train_images, loaded.train_labels, len(names))
    test = _as_split(dataset, loaded.test_images, loaded.test_labels, len(names))
    if train.images.shape[1:] != test.images.shape[1:]:
        raise SettingError("data.name", f"'{dataset.name}' has training and test images of different shapes.")
    key = digest([names, *([split.fingerprint(slice(None)), split.labels.tolist()] for split in (train, test))])
    if _read(key) is None:
        for split_name, split in zip(SPLITS, (train, test), strict=True):
            for array in ARRAYS:
                with atomic_write(_path(key, f"{split_name}_{array}.npy")) as file:
                    np.save(file, getattr(split, array))
        write_json(_path(key, "classes.json"), {"names": names})
    return key


def _as_split(dataset: Dataset, images: np.ndarray, labels: np.ndarray, class_count: int) -> Split:
    images, labels = np.ascontiguousarray(images), np.asarray(labels)
    images = images[..., None] if images.ndim == 3 else images
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
        raise SettingError(
            "data.name",
            f"'{dataset.name}' gave {images.dtype} images of shape {images.shape}. "
            "They must be uint8, N × height × width, with 1 or 3 channels last.",
        )
    if labels.shape != (len(images),) or not np.isin(labels, np.arange(class_count)).all():
        raise SettingError("data.name", f"'{dataset.name}' must give each image one label from 0 to {class_count - 1}.")
    if (side := dataset.image_size) and images.shape[1:3] != (side, side):
        resized = allocate(len(images), side, side, images.shape[3])
        for source, target in zip(images, resized, strict=True):
            image = Image.fromarray(source if source.shape[2] == 3 else source[..., 0])
            target[:] = fit(image, side, side).reshape(target.shape)
        images = resized
    hashes = b"".join(hashlib.sha256(image.data).digest()[:16] for image in images)
    return Split(images, labels.astype(np.int64), np.frombuffer(hashes, dtype=np.uint8).reshape(-1, 16))
