"""The user's own images, in a folder for each class. `layout.py` finds the splits."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from mers_ray.common.errors import SettingError, suggest
from mers_ray.common.registry import register
from mers_ray.common.wording import first_few
from mers_ray.data.base import Dataset, Splits, TestShare
from mers_ray.datasets.class_folders import FilesByClass, class_name, images_by_class, labelled_splits
from mers_ray.datasets.cub200 import Cub200
from mers_ray.datasets.layout import (
    USE_A_MANIFEST,
    Layout,
    find_layout,
    split_lists,
    unused_folders,
    unwrapped,
    with_test_folder,
)
from mers_ray.datasets.listing import Skipped, image_files, subfolders
from mers_ray.datasets.tinyimagenet import LABELS as TINYIMAGENET_LABELS
from mers_ray.datasets.tinyimagenet import TinyImageNet


@register("folder")
class Folder(Dataset):
    root: Path
    """The top folder."""
    train_folder: str | None = None
    """The training split, inside `root`. A pattern such as `train.X*` joins several folders, and `.` says that every
    folder in `root` is a class.
    """
    test_folder: str | None = None
    """The test split, in the same way."""
    file_pattern: str | None = None
    """Read only the files whose paths end in this way, such as `images/*` where a class has masks too."""
    test_share: TestShare | None = None
    """If there is no test set, this share of each class is held out. By default it is 0.1."""

    def is_present(self) -> bool:
        return self.root.exists()

    def load(self) -> Splits:
        if not self.root.is_dir():
            hint = " Unpack it first, or see data.name for other formats." if self.root.is_file() else ""
            raise SettingError("data.root", f"there is no folder {self.root}.{hint}")
        skipped = Skipped()
        is_named = bool(self.train_folder or self.test_folder)
        if is_named:
            layout = self._named_layout(skipped)
        else:
            layout = find_layout(self.root, skipped)
            if official := self._official_splits(layout):
                return official
        train = self._read(layout.train, layout.classes_first, skipped)
        test = self._read(layout.test, layout.classes_first, skipped) if layout.test else None
        if not (is_named or layout.test or layout.unlabelled or self.test_share):
            _refuse_lists(split_lists(self.root, layout.train[0], skipped))
        notes = [*_subfolder_notes(train), *skipped.sentences()]
        return labelled_splits(train, test, split_origin=self._origin(layout), notes=notes, test_share=self.test_share)

    def _official_splits(self, layout: Layout) -> Splits | None:
        if self.test_share:  # the user wants a split of ours
            return None
        classes, home = layout.train[0], layout.train[0].parent
        if (
            not layout.test
            and classes.name == "images"
            and (home / "images.txt").is_file()
            and Cub200(root=home).is_present()
        ):
            return Cub200(root=home).load()
        if classes.name == "train" and layout.test in ([], [home / "val"]) and (home / TINYIMAGENET_LABELS).is_file():
            return TinyImageNet(root=home).load()
        return None

    def _read(self, folders: list[Path], classes_first: bool, skipped: Skipped) -> FilesByClass:
        classes: FilesByClass = {}
        for folder in folders:
            found = (
                {class_name(folder.parent): image_files(folder, skipped)}
                if classes_first
                else images_by_class(folder, skipped)
            )
            for name, files in found.items():
                classes.setdefault(name, []).extend(files)
        if self.file_pattern:
            classes = {
                name: [f for f in files if fnmatchcase(f, f"*/{self.file_pattern}")] for name, files in classes.items()
            }
            if not any(classes.values()):
                raise SettingError(
                    "data.file_pattern", f"no image's path in {folders[0]} ends in '{self.file_pattern}'."
                )
        return {name: files for name, files in classes.items() if files}  # an empty folder is no class

    def _named_layout(self, skipped: Skipped) -> Layout:
        train = self._folders("train_folder", self.train_folder or "train")
        test = self._folders("test_folder", self.test_folder) if self.test_folder else []
        if any(one.is_relative_to(other) for one in test for other in train):
            raise SettingError("data.test_folder", "it is a part of data.train_folder. Name two separate folders.")
        if train == [self.root]:
            return Layout(train, test)
        layout = Layout(list(map(unwrapped, train)), list(map(unwrapped, test)))
        if not test:
            layout = with_test_folder(train[0].parent, train)
        skipped.folders += unused_folders(self.root, layout)
        return layout

    def _folders(self, setting: str, typed: str) -> list[Path]:
        if (self.root / typed).is_dir():
            return [self.root / typed]
        if found := [folder for folder in subfolders(self.root) if folder.match(typed)]:
            return found
        names = [folder.name for folder in subfolders(self.root)]
        raise SettingError(
            f"data.{setting}", f"{self.root} has no folder '{typed}'. {suggest(typed, names) if names else ''}"
        )

    def _origin(self, layout: Layout) -> str:
        if layout.classes_first:
            return f"The split is from the folders {layout.train[0].name}/ and {layout.test[0].name}/ of each class."
        train, test = self._names(layout.train), self._names(layout.test)
        if layout.test:
            return f"The split is from the folders {train} and {test} in {self.root}."
        if layout.unlabelled:
            return f"The classes are in {train}, and there are no class folders in {self._names(layout.unlabelled)}."
        return f"The classes are in {self.root / train}, with no test folder."

    def _names(self, folders: list[Path]) -> str:
        return ", ".join(f"{os.path.relpath(folder, self.root)}/" for folder in folders)


def _refuse_lists(lists: list[Path]) -> None:
    """With a hold-out of ours, runs would train on the data set's own test images."""
    if lists:
        remedy = f"{USE_A_MANIFEST} To hold out test images of ours in its place, set data.test_share."
        raise SettingError("data.root", f"{lists[0]} looks like the data set's own split. {remedy}")


def _subfolder_notes(classes: FilesByClass) -> list[str]:
    """They may hold masks, or be the real classes."""
    for name, files in classes.items():
        if len(inner := {file.rsplit("/", 2)[-2] for file in files} - {name}) > 1:
            folders = first_few([f"{folder}/" for folder in sorted(inner)])
            return [f"The class '{name}' joins the folders {folders}. To read only some, set data.file_pattern."]
    return []
