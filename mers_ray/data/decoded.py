"""Decoded images in the user's cache: made once, read by every run, and named by content."""

import hashlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from mers_ray.common.errors import SettingError
from mers_ray.common.locks import require_locks
from mers_ray.common.wording import counted
from mers_ray.data.base import SCENARIO_SETTINGS, Dataset, Splits, cache_folder
from mers_ray.data.decoding import state_of_files, write_images
from mers_ray.data.images import Findings, ImageFiles, combined
from mers_ray.data.pixels import Images, open_images
from mers_ray.identity.components import code_of
from mers_ray.identity.versions import DECODING_VERSION
from mers_ray.store.files import atomic_write, digest, read_json, write_json

CACHE_FORMAT = 2  # not the store's: releases that are installed side by side share the decoded images
SPLITS = ("train", "test", "validation")


@dataclass(frozen=True)
class Split:
    images: Images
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
    validation: Split  # most data sets leave it empty
    time_ranks: np.ndarray  # of the training images, or empty
    class_names: list[str]
    pretrain_classes: int
    # These two are about the source, so a worker that opens the images by their key does not get them.
    split_origin: str = ""
    notes: tuple[str, ...] = ()


def source_key(dataset: Dataset) -> str:
    """Equal for data settings that load the same images."""
    return digest([dataset.model_dump(exclude=set(SCENARIO_SETTINGS)), code_of(type(dataset))])


def open_decoded(dataset: Dataset, known_key: str | None = None) -> Decoded:
    """A worker passes the key that the planner found, and so does not look at the source files again."""
    if known_key and (decoded := _read(known_key)):
        return decoded
    index = _folder(f"{source_key(dataset)}.json")
    index.parent.mkdir(parents=True, exist_ok=True)
    require_locks(index.parent, "MERS_RAY_CACHE")
    with FileLock(index.with_suffix(".lock")):
        entry, files = read_json(index), _state(dataset)
        # An entry without notes is from release 0.2.0, which misread some files.
        if entry and "notes" in entry and files and entry["files"] == files and (decoded := _read_entry(entry)):
            return decoded
        loaded = dataset.load()
        key, findings = _write(dataset, loaded, index.with_suffix(".unfinished"))
        notes = [*loaded.notes, *_sentences(findings)]
        entry = {"files": files or _state(dataset), "key": key, "split_origin": loaded.split_origin, "notes": notes}
        write_json(index, entry)
    decoded = _read_entry(entry)
    assert decoded is not None
    return decoded


def _read_entry(entry: dict[str, Any]) -> Decoded | None:
    """Sources with equal images share them in the cache, but each has its own sentences."""
    decoded = _read(entry["key"])
    if decoded is None:
        return None
    return replace(decoded, split_origin=entry["split_origin"], notes=tuple(entry["notes"]))


def _sentences(findings: Findings) -> list[str]:
    sentences = []
    if findings.bits:
        white = 2**findings.bits - 1
        sentences.append(f"The 16-bit images use {findings.bits} bits, so the value {white:,} is read as white.")
    if findings.with_more_frames:
        files = counted(findings.with_more_frames, "file")
        sentences.append(f"Skipped all but the first frame of {files} with several frames or pages.")
    return sentences


def _state(dataset: Dataset) -> str | None:
    files = dataset.files() if dataset.is_present() else None
    return None if files is None else digest([state_of_files(files), DECODING_VERSION])


def _folder(key: str) -> Path:
    return cache_folder() / "decoded" / key


def _read(key: str) -> Decoded | None:
    if not (about := read_json(_folder(key) / "about.json")):
        return None
    try:
        with np.load(_folder(key) / "index.npz") as index:
            train, test, validation = (
                Split(open_images(_folder(key) / f"{name}.npy"), index[f"{name}_labels"], index[f"{name}_hashes"])
                for name in SPLITS
            )
            return Decoded(key, train, test, validation, index["time_ranks"], **about)
    except (FileNotFoundError, ValueError, EOFError, BadZipFile):
        return None


def _write(dataset: Dataset, loaded: Splits, unfinished: Path) -> tuple[str, Findings]:
    names = [str(name) for name in loaded.class_names]
    splits = _checked_splits(dataset, loaded)
    index = {"time_ranks": np.unique([] if loaded.train_times is None else loaded.train_times, return_inverse=True)[1]}
    if loaded.train_times is not None and len(index["time_ranks"]) != len(loaded.train_images):
        raise SettingError("data.name", f"'{dataset.name}' must give each training image one time, or give none.")
    unfinished.mkdir(exist_ok=True)
    findings = []
    for name, (images, labels) in splits.items():
        index[f"{name}_labels"] = labels
        index[f"{name}_hashes"], found = write_images(unfinished / f"{name}.npy", images, dataset.image_size)
        findings.append(found)
    about = {"class_names": names, "pretrain_classes": loaded.pretrain_classes}
    contents = [hashlib.sha256(array.tobytes()).hexdigest() for array in index.values()]
    key = digest([about, contents, dataset.image_size or splits["train"][0].shape[1:]])
    if _read(key) is None:
        with atomic_write(_folder(key) / "index.npz") as file:
            np.savez(file, allow_pickle=False, **index)
        for name in SPLITS:
            (unfinished / f"{name}.npy").replace(_folder(key) / f"{name}.npy")
        write_json(_folder(key) / "about.json", {"format": CACHE_FORMAT, **about})
    shutil.rmtree(unfinished)
    return key, combined(findings)


def _checked_splits(dataset: Dataset, loaded: Splits) -> dict[str, tuple[np.ndarray | ImageFiles, np.ndarray]]:
    splits = {}
    for name in SPLITS:
        images, labels = getattr(loaded, f"{name}_images"), getattr(loaded, f"{name}_labels")
        if images is None:
            images, labels = np.zeros((0, *loaded.train_images[:1].shape[1:]), dtype=np.uint8), []
        if not isinstance(images, ImageFiles):
            images = _checked_array(dataset, np.asarray(images))
        labels, classes = np.asarray(labels), len(loaded.class_names)
        if labels.shape != (len(images),) or not np.isin(labels, np.arange(classes)).all():
            raise SettingError("data.name", f"'{dataset.name}' must give each image one label from 0 to {classes - 1}.")
        splits[name] = images, labels.astype(np.int64)
    if len({images.shape[3 if dataset.image_size else 1 :] for images, _ in splits.values()}) > 1:
        raise SettingError("data.name", f"'{dataset.name}' has training and test images of different shapes.")
    return splits


def _checked_array(dataset: Dataset, images: np.ndarray) -> np.ndarray:
    images = images[..., None] if images.ndim == 3 else images
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
        raise SettingError(
            "data.name",
            f"'{dataset.name}' gave {images.dtype} images of shape {images.shape}. "
            "They must be uint8, N × height × width, with 1 or 3 channels last.",
        )
    return images
