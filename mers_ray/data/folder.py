"""The user's own images: `root/train/CLASS/*`, and `root/test/CLASS/*` or `root/val/CLASS/*`."""

import unicodedata
from pathlib import Path

import numpy as np

from mers_ray.common.errors import SettingError
from mers_ray.common.registry import register
from mers_ray.data.base import Dataset, Splits
from mers_ray.data.images import as_one_size, image_files, is_hidden, is_image

TEST_FOLDERS = ("test", "val", "valid", "validation")
LAYOUT = "The layout is ROOT/train/CLASS/IMAGE and ROOT/test/CLASS/IMAGE (or val/)."

FilesByClass = dict[str, list[Path]]


@register("folder")
class Folder(Dataset):
    root: Path

    def is_present(self) -> bool:
        return self.root.exists()

    def files(self) -> list[Path]:
        return [path for split in self._listing() for name in sorted(split) for path in split[name]]

    def load(self) -> Splits:
        return labelled_splits(*self._listing(), self.image_size)

    def _listing(self) -> tuple[FilesByClass, FilesByClass]:
        if not self.root.is_dir():
            raise SettingError("data.root", f"there is no folder {self.root}. {LAYOUT}")
        return self._split("train"), self._split(*TEST_FOLDERS)

    def _split(self, *names: str) -> FilesByClass:
        folders = {path.name.lower(): path for path in sorted(self.root.iterdir()) if path.is_dir()}
        folder = next((folders[name] for name in names if name in folders), None)
        if folder is None:
            raise SettingError("data.root", f"{self.root} has no folder '{names[0]}'. {LAYOUT}")
        return images_by_class(folder)


def images_by_class(folder: Path) -> FilesByClass:
    classes = [path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name)]
    if not classes:
        raise SettingError("data.root", f"{folder} has no class folders. {LAYOUT}")
    if loose := [path for path in folder.iterdir() if path.is_file() and is_image(path)]:
        raise SettingError("data.root", f"{min(loose)} is in no class folder. Move it into one, or remove it.")
    return {unicodedata.normalize("NFC", path.name): image_files(path) for path in classes}


def labelled_splits(train: FilesByClass, test: FilesByClass, side: int | None) -> Splits:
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
    return Splits(images[0], train_labels, images[1], test_labels, names)
