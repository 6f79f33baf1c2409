"""The user's own images, listed in a CSV file: path, label and, optionally, split and timestamp."""

import codecs
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from zlib import crc32

import numpy as np
from pydantic import field_validator

from mers_ray.common.errors import suggest
from mers_ray.common.registry import register
from mers_ray.common.wording import counted
from mers_ray.data.base import Dataset, Splits
from mers_ray.data.formats import has_image_ending
from mers_ray.data.images import as_one_size
from mers_ray.datasets.split_column import SPLITS, find_split
from mers_ray.datasets.table import Table, TableError
from mers_ray.datasets.timestamps import parse_times

COLUMNS = {
    "path": ("filepath", "file", "filename", "image", "imagepath"),
    "label": ("class", "classname", "category"),
    "split": ("set", "subset", "partition"),
    "timestamp": ("time", "date", "datetime"),
}
TEST_SHARE = 0.1  # without a split column
WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]0+)?")


class Row(NamedTuple):
    path: str
    label: str
    split: str
    timestamp: str | None
    number: int


@register("manifest")
class Manifest(Dataset):
    root: Path  # the CSV file
    images: Path | None = None  # what its paths are relative to, if not its own folder
    encoding: str = "utf-8-sig"
    date_order: Literal["dmy", "mdy", "ymd"] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Excel on Windows writes cp1252") from None
        return name

    def is_present(self) -> bool:
        return self.root.exists()

    def files(self) -> Iterator[str | Path]:
        yield self.root
        yield from (row.path for row in self._rows(self._table()))

    def load(self) -> Splits:
        table = self._table()
        rows = list(self._rows(table))
        notes = self._notes_on_title(table)
        self._check_files(rows)
        self._check_labels(rows)
        rows, origin = self._with_splits(table, rows)
        splits: dict[str, list[Row]] = {"train": [], "test": [], "validation": []}
        for row in sorted(rows):  # so the order of rows does not matter
            splits["train" if row.split == "pretrain" else row.split].append(row)
        if not splits["test"]:
            splits["test"], splits["validation"] = splits["validation"], []
            origin += " It has no test rows, so its validation rows are the test set."
        names, pretrain_classes = self._classes(splits)
        numbers = {name: number for number, name in enumerate(names)}
        labels = [np.array([numbers[row.label] for row in split], dtype=int) for split in splits.values()]
        images = as_one_size([[row.path for row in split] for split in splits.values()], self.image_size)
        times = None if rows[0].timestamp is None else self._times(splits["train"])
        return Splits(
            train_images=images[0],
            train_labels=labels[0],
            test_images=images[1],
            test_labels=labels[1],
            class_names=names,
            train_times=times,
            validation_images=images[2],
            validation_labels=labels[2],
            pretrain_classes=pretrain_classes,
            split_origin=origin,
            notes=notes,
        )

    def _table(self) -> Table:
        return Table(self.root, COLUMNS, ("split", "timestamp"), self.encoding, self._lists_an_image)

    def _lists_an_image(self, cells: dict[str, str]) -> bool:
        if not all(text for name, text in cells.items() if name != "timestamp"):
            return False
        path = _full_path(self._image_folder(), cells["path"])
        # A note may end in a file's name too, but then it has words before it.
        is_file_name = has_image_ending(Path(path)) and " " not in cells["path"]
        return is_file_name or os.path.isfile(path)  # noqa: PTH113

    def _image_folder(self) -> str:
        return str(self.images or self.root.parent)

    def _notes_on_title(self, table: Table) -> list[str]:
        """Sorting a sheet can move its header down, and the rows above it must not pass for a title."""
        above = list(table.rows_above_header())
        for number, cells in above:
            if self._lists_an_image(cells):
                problem = f"it lists an image, but the header is below it, in row {table.header.number}."
                raise TableError(self.root, number, f"{problem} Move the header to the top.")
        return [f"Skipped {counted(len(above), 'row')} above the header of {self.root.name}."] if above else []

    def _with_splits(self, table: Table, rows: list[Row]) -> tuple[list[Row], str]:
        """The rows, each with its split, and a sentence on where that came from."""
        if "split" in table.header.places:
            title = table.header.titles[table.header.places["split"]]
            return rows, f"The split is from the column '{title}' of {self.root.name}."
        if found := find_split(table, [row.label for row in rows]):
            splits, origin = found
            return [row._replace(split=split) for row, split in zip(rows, splits, strict=True)], origin
        origin = f"The split is ours, as {self.root.name} has no split column: a tenth of each class is the test set."
        return list(_with_test_images(rows)), origin

    def _rows(self, table: Table) -> Iterator[Row]:
        folder = self._image_folder()
        for number, cells in table.rows():
            if empty := [name for name, text in cells.items() if not text and name != "timestamp"]:
                raise TableError(self.root, number, f"the {empty[0]} is empty. Fill it in, or remove the row.")
            if "split" in cells and cells["split"].lower() not in SPLITS:
                problem = f"unknown split '{cells['split']}'. {suggest(cells['split'], set(SPLITS.values()))}"
                raise TableError(self.root, number, problem)
            path = _full_path(folder, cells["path"])
            label = unicodedata.normalize("NFC", " ".join(cells["label"].split()))
            yield Row(path, label, SPLITS.get(cells.get("split", "").lower(), ""), cells.get("timestamp"), number)

    def _check_files(self, rows: list[Row]) -> None:
        if not rows:
            raise TableError(self.root, None, "it lists no images.")
        if missing := [row for row in rows if not os.path.isfile(row.path)]:  # noqa: PTH113
            others = f" Nor are those of {len(missing) - 1:,} later rows." if len(missing) > 1 else ""
            hint = (
                " Paths are relative to the manifest's folder, or to data.images." if len(missing) == len(rows) else ""
            )
            raise TableError(self.root, missing[0].number, f"the file {missing[0].path} is not there.{others}{hint}")
        first_rows: dict[str, int] = {}
        for row in rows:
            if (first := first_rows.setdefault(row.path, row.number)) != row.number:
                raise TableError(self.root, row.number, f"{row.path} is in row {first} too. Remove one.")

    def _check_labels(self, rows: list[Row]) -> None:
        """`Cat` and `cat`, or `07` and `7`, may be one class or two."""
        spellings: dict[tuple[int, int, str], Row] = {}
        for row in {row.label: row for row in reversed(rows)}.values():
            if (other := spellings.setdefault(_meaning(row.label), row)) is not row:
                early, late = sorted([row, other], key=lambda one: one.number)
                problem = f"the label '{late.label}' looks like '{early.label}' in row {early.number}."
                raise TableError(self.root, late.number, f"{problem} Write them the same, or rename one.")

    def _classes(self, splits: dict[str, list[Row]]) -> tuple[list[str], int]:
        """The names, pretraining classes first, and how many of those there are."""
        if not splits["test"]:
            raise TableError(self.root, None, "it has no test images. Give some rows the split 'test'.")
        kinds: dict[str, str] = {}
        for row in splits["train"]:
            if kinds.setdefault(row.label, row.split) != row.split:
                raise TableError(self.root, row.number, f"'{row.label}' has both pretrain and train rows. Choose one.")
        for row in splits["test"] + splits["validation"]:
            if row.label not in kinds:
                raise TableError(
                    self.root, row.number, f"'{row.label}' has no training images. {suggest(row.label, kinds)}"
                )
        names = sorted(kinds, key=lambda name: (kinds[name] != "pretrain", _meaning(name)))
        return names, list(kinds.values()).count("pretrain")

    def _times(self, train: list[Row]) -> np.ndarray:
        streamed = [row for row in train if row.split == "train"]
        streamed.sort(key=lambda row: row.number)
        parsed = parse_times(
            self.root, [r.number for r in streamed], [r.timestamp or "" for r in streamed], self.date_order
        )
        times = dict(zip((row.number for row in streamed), parsed, strict=True))
        return np.array([times.get(row.number, -np.inf) for row in train])


def _full_path(folder: str, typed: str) -> str:
    # Path objects would take seconds for each million rows.
    return os.path.normpath(os.path.join(folder, os.path.expanduser(typed.replace("\\", "/"))))  # noqa: PTH111, PTH118


def _meaning(label: str) -> tuple[int, int, str]:
    """It also sorts labels: numbers by value, and then words."""
    visible = "".join(filter(str.isprintable, label))
    return (0, int(number[1]), "") if (number := WHOLE_NUMBER.fullmatch(visible)) else (1, 0, visible.casefold())


def _with_test_images(rows: list[Row]) -> Iterator[Row]:
    """A tenth of each class, chosen by file name, so the same wherever the files are."""
    classes = defaultdict(list)
    for row in rows:
        classes[row.label].append(row)
    for members in classes.values():
        members.sort(key=lambda row: (crc32(os.fsencode(row.path.rpartition("/")[2])), row.path))
        count = min(max(1, round(TEST_SHARE * len(members))), len(members) - 1)
        yield from (row._replace(split="test" if place < count else "train") for place, row in enumerate(members))
