"""The user's own images: `root/train/CLASS/*`, and `root/test/CLASS/*` or `root/val/CLASS/*`."""

import unicodedata
from pathlib import Path

import numpy as np

from mers_ray.common.errors import SettingError
from mers_ray.common.registry import register
from mers_ray.data.base import Dataset, Splits
from mers_ray.data.images import as_one_size
from mers_ray.datasets.listing import Skipped, image_files, images_and_subfolders, is_hidden

TEST_FOLDERS = ("test", "val", "valid", "validation")
LAYOUT = "The layout is ROOT/train/CLASS/IMAGE and ROOT/test/CLASS/IMAGE (or val/)."

FilesByClass = dict[str, list[Path]]


@register("folder")
class Folder(Dataset):
    root: Path

    def is_present(self) -> bool:
        return self.root.exists()

    def files(self) -> list[Path]:
        splits = [images_by_class(folder, Skipped()) for folder in self._split_folders()]
        return [path for split in splits for name in sorted(split) for path in split[name]]

    def load(self) -> Splits:
        train_folder, test_folder = self._split_folders()
        train, test = images_by_class(train_folder, Skipped()), images_by_class(test_folder, Skipped())
        origin = f"The split is from the folders {train_folder.name}/ and {test_folder.name}/ in {self.root}."
        return labelled_splits(train, test, self.image_size, origin)

    def describe_skipped(self) -> list[str]:
        used = self._split_folders()
        skipped = Skipped(folders=[folder for folder in self._folders() if folder not in used])
        for folder in used:
            images_by_class(folder, skipped)
        return skipped.sentences()

    def _folders(self) -> list[Path]:
        if not self.root.is_dir():
            raise SettingError("data.root", f"there is no folder {self.root}. {LAYOUT}")
        return [path for path in sorted(self.root.iterdir()) if path.is_dir() and not is_hidden(path.name)]

    def _split_folders(self) -> tuple[Path, Path]:
        return self._first_folder("train"), self._first_folder(*TEST_FOLDERS)

    def _first_folder(self, *names: str) -> Path:
        folders = {path.name.lower(): path for path in self._folders()}
        for name in names:
            if name in folders:
                return folders[name]
        raise SettingError("data.root", f"{self.root} has no folder '{names[0]}'. {LAYOUT}")


def images_by_class(folder: Path, skipped: Skipped) -> FilesByClass:
    """All else in the folder is added to `skipped`."""
    loose, class_folders = images_and_subfolders(folder, skipped)
    if not class_folders:
        raise SettingError("data.root", f"{folder} has no class folders. {LAYOUT}")
    if loose:
        raise SettingError("data.root", f"{loose[0]} is in no class folder. Move it into one, or remove it.")
    classes: FilesByClass = {}
    for class_folder in class_folders:
        name = unicodedata.normalize("NFC", class_folder.name)
        if name in classes:
            problem = f"{folder} has two folders '{name}', whose accents are encoded differently. Merge them."
            raise SettingError("data.root", problem)
        classes[name] = image_files(class_folder, skipped)
    return classes


def labelled_splits(train: FilesByClass, test: FilesByClass, side: int | None, split_origin: str) -> Splits:
    """Labels follow the sorted class names."""
    names = sorted(train.keys() | test.keys())
    for kind, split in ("training", train), ("test", test):
        if missing := [name for name in names if not split.get(name)]:
            raise SettingError(
                "data.root",
                f"no {kind} images for the class {', '.join(map(repr, missing[:10]))}. "
                "Every class needs images in both splits.",
            )
    images = as_one_size([[path for name in names for path in split[name]] for split in (train, test)], side)
    train_labels, test_labels = (
        np.repeat(np.arange(len(names)), [len(split[name]) for name in names]) for split in (train, test)
    )
    return Splits(images[0], train_labels, images[1], test_labels, names, split_origin=split_origin)
