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
from mers_ray.data.base import Dataset, Splits
from mers_ray.data.images import as_one_size
from mers_ray.data.table import Table, TableError
from mers_ray.data.timestamps import parse_times

COLUMNS = {
    "path": ("filepath", "file", "filename", "image", "imagepath"),
    "label": ("class", "classname", "category"),
    "split": ("set", "subset", "partition"),
    "timestamp": ("time", "date", "datetime"),
}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    "pretrain": "pretrain",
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
        yield from (row.path for row in self._rows())

    def load(self) -> Splits:
        rows = list(self._rows())
        self._check_files(rows)
        self._check_labels(rows)
        splits: dict[str, list[Row]] = {"train": [], "test": [], "validation": []}
        for row in sorted(rows if rows[0].split else _with_test_images(rows)):  # so the order of rows does not matter
            splits["train" if row.split == "pretrain" else row.split].append(row)
        if not splits["test"]:
            splits["test"], splits["validation"] = splits["validation"], []
        names, pretrain_classes = self._classes(splits)
        numbers = {name: number for number, name in enumerate(names)}
        labels = [np.array([numbers[row.label] for row in split], dtype=int) for split in splits.values()]
        images = as_one_size([[row.path for row in split] for split in splits.values()], self.image_size)
        times = None if rows[0].timestamp is None else self._times(splits["train"])
        return Splits(images[0], labels[0], images[1], labels[1], names, times, images[2], labels[2], pretrain_classes)

    def _rows(self) -> Iterator[Row]:
        folder = str(self.images or self.root.parent)
        for number, cells in Table(self.root, COLUMNS, ("split", "timestamp"), self.encoding).rows():
            if empty := [name for name, text in cells.items() if not text and name != "timestamp"]:
                raise TableError(self.root, number, f"the {empty[0]} is empty. Fill it in, or remove the row.")
            if "split" in cells and cells["split"].lower() not in SPLITS:
                problem = f"unknown split '{cells['split']}'. {suggest(cells['split'], set(SPLITS.values()))}"
                raise TableError(self.root, number, problem)
            # Path objects would take seconds for each million rows.
            path = os.path.normpath(os.path.join(folder, os.path.expanduser(cells["path"].replace("\\", "/"))))  # noqa: PTH111, PTH118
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
