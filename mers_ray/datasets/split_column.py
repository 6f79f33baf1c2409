"""Finding the user's split in a manifest that has no column headed `split`.

If we overlooked it and made our own, runs would train on the user's test images. So whatever looks like a split is
read if it has only one meaning, and is refused if not.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mers_ray.common.wording import first_few
from mers_ray.datasets.split_names import words
from mers_ray.datasets.table import Table, TableError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    "pretrain": "pretrain",
}
FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n"), False),
}
TRAIN_WORDS = frozenset({"train", "training", "trainset", "trainval", "trn", "tr"})
TEST_WORDS = frozenset({"test", "testing", "testset", "val", "validation", "eval", "evaluation", "holdout", "heldout"})
# These have other meanings too, as in `valid` and `invalid`, so they count only beside a word for training.
HELD_OUT_WORDS = TEST_WORDS | {"valid", "dev", "tst", "te"}
SPLIT_WORDS = TRAIN_WORDS | HELD_OUT_WORDS
# One of these in a header is enough, as in `cv_fold` or `data_split`.
HEADER_WORDS = frozenset(
    {"split", "splits", "datasplit", "traintest", "fold", "folds", "kfold", "partition", "subset", "holdout", "heldout"}
)
FILLER_WORDS = frozenset({"is", "in", "for", "use", "used", "or", "set", "data", "image", "img", "sample", "flag"})
FLAG_HEADER = re.compile(r"(?:is|in|for)(train|training|test|testing|val|valid|validation)(?:set|image|img)?")
NO_SPLIT = "add `columns: {split: null}` under `data`."
MOST_VALUES = 20  # a column with more holds names, numbers or notes


@dataclass(frozen=True)
class Column:
    title: str
    values: list[str]  # of each row


def find_split(table: Table, labels: Sequence[str]) -> tuple[list[str], str] | None:
    """Each row's split, and a sentence on where it came from. None if nothing in the table looks like a split."""
    candidates = [column for column in _other_columns(table) if _looks_like_split(column, labels)]
    if not candidates:
        _check_folders(table, labels)
        return None
    if len(candidates) > 1:
        titles = " and ".join(f"'{column.title}'" for column in candidates)
        remedy = "Give the right one the values train and test, and name it in data.columns.split."
        raise TableError(table.path, table.header.number, f"{titles} could each be the split. {remedy}")

    (column,) = candidates
    origin = f"The split is from the column '{column.title}' of {table.path.name}"
    if _names_splits(column):
        return [SPLITS[value.lower()] for value in column.values], f"{origin}."
    if (test_flag := _test_flag(column)) is not None:
        splits = ["test" if FLAGS[value.lower()] == test_flag else "train" for value in column.values]
        example = column.values[splits.index("test")]
        return splits, f"{origin}, where '{example}' marks the test images."
    values = first_few([f"'{value}'" for value in sorted(set(column.values))])
    raise TableError(
        table.path,
        table.header.number,
        f"the column '{column.title}' looks like a split, but its values ({values}) do not say which images are for "
        f"testing. Rename it to 'split', and write train or test in every row. If it is no split, {NO_SPLIT}",
    )


def _other_columns(table: Table) -> list[Column]:
    """The unused columns that have more than one value, but only a few."""
    header = table.header
    unused = [place for place in range(len(header.titles)) if place not in header.places.values()]
    values: dict[int, list[str]] = {place: [] for place in unused}
    distinct: dict[int, set[str]] = {place: set() for place in unused}
    for _, cells in table.whole_rows():
        for place in unused:
            if len(distinct[place]) <= MOST_VALUES:
                values[place].append(cells[place].strip())
                distinct[place].add(cells[place].strip().lower())
    return [Column(header.titles[place], values[place]) for place in unused if 1 < len(distinct[place]) <= MOST_VALUES]


def _looks_like_split(column: Column, labels: Sequence[str]) -> bool:
    if _has_split_header(column) or _names_splits(column):
        return True
    # A column that follows the label describes the classes, one of which may well be `train`.
    return _has_split_values(column) and _divides_a_class(column.values, labels)


def _has_split_header(column: Column) -> bool:
    """As in `fold`, `is_valid` or `train/test`, but not `test_result`."""
    title_words = words(column.title)
    if title_words & HEADER_WORDS or FLAG_HEADER.fullmatch(_letters(column.title)):
        return True
    telling_words = title_words - FILLER_WORDS
    short_words = {"tr", "te"}  # MRI's repetition and echo times
    return bool(telling_words) and telling_words <= SPLIT_WORDS - short_words


def _has_split_values(column: Column) -> bool:
    """As in `Training` and `PublicTest`, or `test` in some rows and nothing in the others."""
    counts = Counter(column.values)
    train_rows = sum(count for value, count in counts.items() if words(value) & TRAIN_WORDS)
    held_out_rows = sum(count for value, count in counts.items() if words(value) & HELD_OUT_WORDS)
    filled_rows = len(column.values) - counts[""]
    if train_rows and held_out_rows and train_rows + held_out_rows >= filled_rows / 2:
        return True
    plain_values = {_letters(value) for value in counts}
    marks_test_rows = bool(plain_values & TEST_WORDS)
    marks_train_rows = bool(plain_values & TRAIN_WORDS) and train_rows >= filled_rows / 2
    return len(plain_values) <= 3 and (marks_test_rows or marks_train_rows)


def _names_splits(column: Column) -> bool:
    splits = {SPLITS.get(value.lower()) for value in set(column.values)}
    return None not in splits and "train" in splits and bool(splits & {"test", "validation"})


def _test_flag(column: Column) -> bool | None:
    """In a yes-or-no column such as `is_train`, the answer that test images have. None if that is not clear."""
    header = FLAG_HEADER.fullmatch(_letters(column.title))
    flags = [FLAGS.get(value.lower()) for value in column.values]
    if not header or set(flags) != {True, False}:
        return None
    # fastai's `is_valid` marks the few validation images. If it marks most, it may mean "not broken".
    if header[1] == "valid" and flags.count(True) >= flags.count(False):
        return None
    return SPLITS[header[1]] != "train"


def _check_folders(table: Table, labels: Sequence[str]) -> None:
    """Paths such as `train/cat/1.jpg` and `test/cat/2.jpg` are a split too, but the user may mean to pool them."""
    splits: list[str] = []
    examples: dict[str, str] = {}
    for (_, cells), label in zip(table.rows(), labels, strict=True):
        folders = cells["path"].replace("\\", "/").lower().split("/")[:-1]
        named = [SPLITS[folder] for folder in folders if folder in SPLITS and folder != label.lower()]
        splits.append(named[-1] if named else "")
        examples.setdefault(splits[-1], cells["path"])
    held_out = examples.get("test") or examples.get("validation")
    if "train" in examples and held_out and _divides_a_class(splits, labels):
        raise TableError(
            table.path,
            None,
            f"it has no split column, but paths such as {examples['train']} and {held_out} look like a split. "
            f"Add the column 'split', and write train or test in every row. To pool them, {NO_SPLIT}",
        )


def _divides_a_class(values: Sequence[str], labels: Sequence[str]) -> bool:
    by_class = defaultdict(set)
    for value, label in zip(values, labels, strict=True):
        by_class[label].add(value)
    return any(len(found) > 1 for found in by_class.values())


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())
