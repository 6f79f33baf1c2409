"""Finding the images in a folder, and keeping count of all else that is there."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mers_ray.common.errors import SettingError
from mers_ray.common.wording import counted, first_few
from mers_ray.data.formats import has_image_ending, is_image, unreadable_format


@dataclass
class Skipped:
    """What a listing has left out."""

    hidden: list[str] = field(default_factory=list)  # files and folders
    not_images: list[str] = field(default_factory=list)
    originals: list[str] = field(default_factory=list)  # such as `scan.dcm` beside `scan.png`
    in_no_class: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)

    def sentences(self) -> list[str]:
        found = []
        if self.folders:
            names = first_few([f"{folder.name}/" for folder in self.folders])
            found.append(f"Skipped {counted(len(self.folders), 'folder')} that no split uses: {names}.")
        if self.in_no_class:
            images = counted(len(self.in_no_class), "image")
            found.append(f"Skipped {images} in no class folder, such as {self.in_no_class[0]}.")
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


def image_files(folder: str | Path, skipped: Skipped) -> list[str]:
    """The images at any depth, by name. Those of a folder come before those of its subfolders."""
    images, inner_folders = images_and_subfolders(folder, skipped)
    for subfolder in inner_folders:
        images += image_files(subfolder, skipped)
    return images


def images_and_subfolders(folder: str | Path, skipped: Skipped) -> tuple[list[str], list[Path]]:
    """What lies directly in the folder, by name. The rest is added to `skipped`."""
    files, folders = [], []
    with _readable():
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if is_hidden(entry.name):
                skipped.hidden.append(entry.path)
            elif entry.is_dir():
                folders.append(Path(entry.path))
            else:
                files.append(entry.path)
        return _images_among(files, skipped), folders


def subfolders(folder: Path) -> list[Path]:
    with _readable(), os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not is_hidden(entry.name))


def holds_images(folder: Path) -> bool:
    """At any depth. It stops at the first."""
    with _readable(), os.scandir(folder) as entries:
        for entry in entries:
            if not is_hidden(entry.name) and (holds_images if entry.is_dir() else is_image)(Path(entry.path)):
                return True
    return False


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot read {error.filename} ({error.strerror}). Make it readable, or remove it."
        raise SettingError("data.root", problem) from error


def _images_among(files: list[str], skipped: Skipped) -> list[str]:
    if all(map(has_image_ending, files)):
        return files
    readable_stems = {file.rpartition(".")[0] for file in files if has_image_ending(file)}
    images = []
    for file in files:
        if has_image_ending(file):
            images.append(file)
        elif not is_image(path := Path(file)):
            skipped.not_images.append(file)
        elif not readable_stems.isdisjoint([file, file.removesuffix(path.suffix)]) and unreadable_format(path):
            skipped.originals.append(file)
        else:
            images.append(file)
    return images


def _by_ending(paths: Iterable[str]) -> str:
    endings = Counter(Path(path).suffix.lower() or "without an ending" for path in paths)
    return first_few([f"{count:,} {ending}" for ending, count in endings.most_common()])
