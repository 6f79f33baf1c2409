"""The part of a data set that a sweep uses. Only that is checked and decoded."""

import hashlib
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mers_ray.common.errors import SettingError
from mers_ray.common.wording import first_few
from mers_ray.data.base import Dataset, held_out_count
from mers_ray.data.loaded import Labelled, Loaded
from mers_ray.data.opening import ImageFile, file_bytes
from mers_ray.data.order import chosen_classes
from mers_ray.data.positions import by_class


@dataclass(frozen=True)
class Subset:
    classes: list[int]
    train_per_class: int | None  # None for all
    test_per_class: int | None

    def covers(self, other: "Subset") -> bool:
        has_training_images = (self.train_per_class or math.inf) >= (other.train_per_class or math.inf)
        has_test_images = (self.test_per_class or math.inf) >= (other.test_per_class or math.inf)
        return has_training_images and has_test_images and set(self.classes) >= set(other.classes)


def subset_for(dataset: Dataset, others: Iterable[Dataset], class_names: list[str], pretrain_classes: int) -> Subset:
    """Return the smallest subset that serves `dataset` and `others`, which are settings of one source."""
    classes, users = set(chosen_classes(dataset, class_names, pretrain_classes)), [dataset]
    for other in others:
        with suppress(SettingError):  # it is raised again for that run, with its place in the file
            classes |= set(chosen_classes(other, class_names, pretrain_classes))
            users.append(other)
    train_limit = _largest([user.train_per_class for user in users])
    return Subset(sorted(classes), train_limit, _largest([user.test_per_class for user in users]))


def of_classes(loaded: Loaded, classes: list[int]) -> dict[str, Labelled]:
    return {name: split.take(np.isin(split.labels, classes)) for name, split in loaded.splits.items()}


def narrowed(dataset: Dataset, loaded: Loaded, subset: Subset) -> dict[str, Labelled]:
    """Cut the splits down to the subset, and hold out a test set if there is none. The images keep their order."""
    splits = of_classes(loaded, subset.classes)
    if loaded.test_share:
        is_test = _held_out(splits["train"], subset.classes, loaded.test_share)
        splits["train"], splits["test"] = splits["train"].take(~is_test), splits["train"].take(is_test)
    for name, limit in ("train", subset.train_per_class), ("test", subset.test_per_class):
        is_kept = np.zeros(len(splits[name].labels), dtype=bool)
        for rows in by_class(splits[name].labels, subset.classes):
            is_kept[rows[:limit]] = True
        splits[name] = splits[name].take(is_kept)
    if loaded.lists_files:  # check what we can before hours go into decoding
        _check_classes(dataset, loaded, splits)
        files = (file for split in splits.values() for file in split.images if isinstance(file, str))
        if missing := [file for file in files if not os.path.lexists(file)]:
            raise dataset.missing_files_error(missing)
    return splits


def _largest(limits: list[int | None]) -> int | None:
    return None if None in limits else max(filter(None, limits))


def _held_out(split: Labelled, classes: list[int], share: float) -> np.ndarray:
    """Mark the test images. In each class, they are those whose content has the lowest hashes.

    So the choice depends neither on the files' names nor on the machine, and copies of an image stay in one split.
    """
    is_test = np.zeros(len(split.labels), dtype=bool)
    for rows in by_class(split.labels, classes):
        hashes = [_content_hash(split.images[row]) for row in rows]
        distinct = sorted(set(hashes))
        count = held_out_count(share, len(distinct))
        chosen = set(distinct[:count])
        is_test[rows] = [content in chosen for content in hashes]
    return is_test


def _content_hash(image: np.ndarray | ImageFile) -> bytes:
    try:
        return hashlib.sha256(image.tobytes() if isinstance(image, np.ndarray) else file_bytes(image)).digest()
    except OSError:  # it is named later, with all others that cannot be read
        return b""


def _check_classes(dataset: Dataset, loaded: Loaded, splits: dict[str, Labelled]) -> None:
    classes = chosen_classes(dataset, loaded.class_names, loaded.pretrain_classes)
    needed = {"train": "training"}
    if dataset.stream == "class" and not dataset.validation:
        needed["test"] = "test"
    for name, kind in needed.items():
        if lacking := np.setdiff1d(classes, splits[name].labels).tolist():
            names = first_few([repr(loaded.class_names[label]) for label in lacking], 10)
            remedy = "Every class needs images in both splits. A list in data.class_order can leave classes out."
            raise SettingError("data.root", f"no {kind} images for the class {names}. {remedy}")
