"""Finding the images in a folder, and keeping count of all else that is there."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mers_ray.common.errors import SettingError
from mers_ray.common.wording import counted, first_few
from mers_ray.data.formats import has_image_ending, is_image, unreadable_format


@dataclass
class Skipped:
    """What a listing has left out."""

    hidden: list[Path] = field(default_factory=list)  # files and folders
    not_images: list[Path] = field(default_factory=list)
    originals: list[Path] = field(default_factory=list)  # such as `scan.dcm` beside `scan.png`
    folders: list[Path] = field(default_factory=list)

    def sentences(self) -> list[str]:
        found = []
        if self.folders:
            names = first_few([f"{folder.name}/" for folder in self.folders])
            found.append(f"Skipped {counted(len(self.folders), 'folder')} beside the two splits: {names}.")
        if self.not_images:
            files = counted(len(self.not_images), "file that is not an image", "files that are not images")
            found.append(f"Skipped {files} ({_by_ending(self.not_images)}), such as {self.not_images[0]}.")
        if self.originals:
            files = counted(len(self.originals), "original")
            found.append(f"Skipped {files} with a readable image of the same name, such as {self.originals[0]}.")
        if self.hidden:
            files = counted(len(self.hidden), "hidden file or folder", "hidden files or folders")
            found.append(f"Skipped {files}, such as {self.hidden[0]}.")
        return found


def image_files(folder: Path, skipped: Skipped) -> list[Path]:
    """The images at any depth, by name. Those of a folder come before those of its subfolders."""
    images, subfolders = images_and_subfolders(folder, skipped)
    for subfolder in subfolders:
        images += image_files(subfolder, skipped)
    return images


def images_and_subfolders(folder: Path, skipped: Skipped) -> tuple[list[Path], list[Path]]:
    """What lies directly in the folder, by name. The rest is added to `skipped`."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        files, subfolders = [], []
        for entry in entries:
            if is_hidden(entry.name):
                skipped.hidden.append(folder / entry.name)
            elif entry.is_dir():
                subfolders.append(folder / entry.name)
            else:
                files.append(folder / entry.name)
        return _images_among(files, skipped), subfolders
    except OSError as error:
        problem = f"cannot read {error.filename} ({error.strerror}). Make it readable, or remove it."
        raise SettingError("data.root", problem) from error


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _images_among(files: Sequence[Path], skipped: Skipped) -> list[Path]:
    readable_stems = {path.stem for path in files if has_image_ending(path)}
    images = []
    for path in files:
        if has_image_ending(path):
            images.append(path)
        elif not is_image(path):
            skipped.not_images.append(path)
        elif not readable_stems.isdisjoint([path.stem, path.name]) and unreadable_format(path):
            skipped.originals.append(path)
        else:
            images.append(path)
    return images


def _by_ending(paths: Iterable[Path]) -> str:
    endings = Counter(path.suffix.lower() or "without an ending" for path in paths)
    return first_few([f"{count:,} {ending}" for ending, count in endings.most_common()])
