"""A data set on the Hugging Face Hub, or Parquet files as the Hub has them, through the `datasets` library."""

import glob
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from mers_ray.common.errors import SettingError, one_line, suggest
from mers_ray.common.imports import import_extra
from mers_ray.common.registry import register
from mers_ray.common.wording import counted, first_few
from mers_ray.data.base import Dataset, Splits, TestShare, cache_folder
from mers_ray.data.decoding import state_of_files
from mers_ray.datasets.listing import is_hidden
from mers_ray.datasets.split_names import split_named
from mers_ray.store.files import digest

NO_LABEL = (None, -1)  # as in the test split of a competition


@dataclass(frozen=True, slots=True)
class Column:
    split: str
    values: Any  # an Arrow array, which stays on disk
    file: str


@dataclass(frozen=True, slots=True)
class ImageCell:
    """An image file in a table. Its bytes are decoded as any other file's are."""

    column: Column
    row: int

    def read_bytes(self) -> bytes:
        value = self.column.values[self.row].as_py()
        if isinstance(value, dict):
            return value["bytes"] or Path(value["path"]).read_bytes()
        return value or b""

    def __fspath__(self) -> str:
        return self.column.file

    def __str__(self) -> str:
        return f"row {self.row} of the split '{self.column.split}'"


@register("huggingface")
class HuggingFace(Dataset):
    repository: str | None = None
    """The data set's name on the Hub."""
    configuration: str | None = None
    """By default it is the repository's own."""
    revision: str | None = None
    """Pin one, or a change on the Hub gives new runs."""
    root: Path | None = None
    """In place of `repository`: a Parquet file or a folder of them. A file's split is in its name or its folder's, as
    in `data/test-00000-of-00001.parquet`.
    """
    columns: dict[Literal["image", "label"], str] = {}  # noqa: RUF012, as pydantic copies it
    """`{image: …, label: …}`. By default they are the only image column and the only class column."""
    train_split: str | None = None
    """By default `train`."""
    test_split: str | None = None
    """By default `test` if that has labels, and else `validation`."""
    test_share: TestShare | None = None
    """If there is no test set, this share of each class is held out. By default it is 0.1."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.repository is None) == (self.root is None):
            raise ValueError("set either data.repository, as in uoft-cs/cifar100, or data.root for Parquet files")
        return self

    def check(self) -> None:
        import_extra("datasets", "huggingface")

    def is_present(self) -> bool:
        return (self.root or self._download_marker).exists()

    def load(self) -> Splits:
        tables = self._parquet_tables(self.root) if self.root else self._hub_tables()
        train = self._split("train_split", tables, ["train"]) or (next(iter(tables)) if len(tables) == 1 else None)
        if train is None:
            raise SettingError("data.train_split", f"name the training split. {suggest('train', tables)}")
        features = tables[train].features
        image, label = self._column("image", features), self._column("label", features)
        labelled = {name: table for name, table in tables.items() if name != train and _has_labels(table, label)}
        test = self._split("test_split", labelled, ["test", "validation"])
        labelled.pop(test or "", None)
        validation = self._split(None, labelled, ["validation"]) if test else None

        fields: dict[str, Any] = {}
        notes = []
        for role, name in {"train": train, "test": test, "validation": validation}.items():
            if name is not None:
                fields[f"{role}_images"], fields[f"{role}_labels"] = _labelled_cells(name, tables[name], image, label)
                if left_out := len(tables[name]) - len(fields[f"{role}_labels"]):
                    notes.append(f"Skipped {counted(left_out, 'row')} of '{name}' without a label.")
        if unused := [f"'{name}'" for name in tables if name not in (train, test, validation)]:
            notes.append(f"Skipped {counted(len(unused), 'split')}: {first_few(unused)}.")
        source = self.repository or self.root
        origin = f"The split is '{train}' and '{test}' of {source}." if test else f"{source} has no labelled test set."
        names = getattr(features[label], "names", None)
        return Splits(**fields, class_names=names, split_origin=origin, notes=notes, test_share=self.test_share)

    @property
    def _download_marker(self) -> Path:
        return (
            cache_folder() / "downloads" / "huggingface" / digest([self.repository, self.configuration, self.revision])
        )

    def _hub_tables(self) -> dict[str, Any]:
        library = import_extra("datasets", "huggingface")
        try:
            tables = dict(library.load_dataset(self.repository, self.configuration, revision=self.revision))
        except Exception as error:
            raise SettingError("data.repository", f"could not load '{self.repository}' ({one_line(error)}).") from error
        self._download_marker.parent.mkdir(parents=True, exist_ok=True)
        self._download_marker.touch()
        return {str(name): table for name, table in tables.items()}

    def _parquet_tables(self, root: Path) -> dict[str, Any]:
        """Not through `load_dataset`, which would tell a server of each use."""
        library, tables = import_extra("datasets", "huggingface"), {}
        for name, files in _parquet_files(root).items():
            # The library's own cache would miss a file that is replaced and keeps its modification time.
            cache = cache_folder() / "parquet" / state_of_files(files)[:24]
            tables[name] = library.Dataset.from_parquet([glob.escape(file) for file in files], cache_dir=str(cache))
        return tables

    def _split(self, setting: str | None, tables: dict[str, Any], kinds: list[str]) -> str | None:
        if setting and (given := getattr(self, setting)):
            if given not in tables:
                hint = suggest(given, tables) if tables else ""
                raise SettingError(f"data.{setting}", f"there is no labelled split '{given}' for that. {hint}")
            return str(given)
        for kind in kinds:
            found = [name for name in tables if split_named(name) == kind]
            if kind in found or len(found) == 1:
                return kind if kind in found else found[0]
            if found and setting:
                raise SettingError(f"data.{setting}", f"{first_few(found)} could each be meant. Name one.")
        return None

    def _column(self, role: Literal["image", "label"], features: dict[str, Any]) -> str:
        if given := self.columns.get(role):
            if given not in features:
                raise SettingError(f"data.columns.{role}", f"there is no column '{given}'. {suggest(given, features)}")
            return given
        kind = "Image" if role == "image" else "ClassLabel"
        found = [name for name, feature in features.items() if type(feature).__name__ == kind]
        if role in features or len(found) == 1:
            return role if role in features else found[0]
        problem = f"cannot tell which column has the {role}. There are {', '.join(features)}."
        example = found[0] if found else "NAME"
        raise SettingError(
            "data.name", f"{problem} Add `columns: {{{role}: {example}}}` under `data`, with the right one."
        )


def _parquet_files(root: Path) -> dict[str, list[str]]:
    """By split. It is in a file's name, as in `test-00000-of-00002.parquet`, or else in that of its folder."""
    if root.is_file():
        return {"train": [str(root)]}
    files = [file for file in sorted(root.rglob("*.parquet")) if not any(map(is_hidden, file.relative_to(root).parts))]
    if not files:
        raise SettingError("data.root", f"there are no .parquet files in {root}.")
    splits = defaultdict(list)
    for file in files:
        names = [file.stem.partition("-")[0], file.stem, *reversed(file.relative_to(root).parts[:-1])]
        splits[next(filter(split_named, names), "unnamed")].append(file)
    for of_split in splits.values():
        if len(folders := sorted({str(file.parent) for file in of_split})) > 1:
            raise SettingError("data.root", f"{first_few(folders)} may be different data sets. Name one as data.root.")
    return {name: list(map(str, of_split)) for name, of_split in splits.items()}


def _has_labels(table: Any, label: str) -> bool:
    return label in table.features and any(value not in NO_LABEL for value in table.data.column(label).to_pylist())


def _labelled_cells(split: str, table: Any, image: str, label: str) -> tuple[list[ImageCell], list[Any]]:
    column = Column(split, table.data.column(image), table.cache_files[0]["filename"])
    labels = table.data.column(label).to_pylist()
    # Only a column of named classes keeps −1 for "none". In another, it may be a class.
    no_label = NO_LABEL if hasattr(table.features[label], "names") else (None,)
    rows = [row for row, value in enumerate(labels) if value not in no_label]
    return [ImageCell(column, row) for row in rows], [labels[row] for row in rows]
