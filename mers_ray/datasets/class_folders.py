"""Data sets that have a folder for each class."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mers_ray.common.errors import SettingError
from mers_ray.data.base import Splits
from mers_ray.data.class_names import sorted_folder_names
from mers_ray.datasets.listing import Skipped, image_files, images_and_subfolders

FilesByClass = dict[str, list[str]]


def images_by_class(folder: Path, skipped: Skipped, only: Collection[str] | None = None) -> FilesByClass:
    """All else in the folder is added to `skipped`. With `only`, the other classes are not even listed."""
    loose, class_folders = images_and_subfolders(folder, skipped)
    if not class_folders:
        raise SettingError(
            "data.root", f"{folder} has no class folders. If a file lists its labels, use data.name: manifest."
        )
    skipped.in_no_class += loose
    classes: FilesByClass = {}
    for class_folder in class_folders:
        name = class_name(class_folder)
        if name in classes:
            problem = f"{folder} has two folders '{name}', whose accents are encoded differently. Merge them."
            raise SettingError("data.root", problem)
        if only is None or name in only:
            classes[name] = image_files(class_folder, skipped)
    return classes


def class_name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)


def by_parent_folder(paths: Sequence[str]) -> FilesByClass:
    """In the order of their first files."""
    classes: FilesByClass = {}
    for path in paths:
        classes.setdefault(path.rsplit("/", 2)[-2], []).append(path)
    return classes


def labelled_splits(train: FilesByClass, test: FilesByClass | None, **more: Any) -> Splits:
    """The classes are in the order of their names, unless `class_names` is given. `more` goes to `Splits`."""
    names = more.pop("class_names", None) or sorted_folder_names(train.keys() | (test or {}).keys())
    test_images, test_labels = (None, None) if test is None else files_and_labels(test, names)
    return Splits(*files_and_labels(train, names), test_images, test_labels, names, **more)


def files_and_labels(classes: Mapping[str, list[str]], names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    files = [classes.get(name, []) for name in names]
    return [file for of_class in files for file in of_class], np.repeat(np.arange(len(names)), list(map(len, files)))
