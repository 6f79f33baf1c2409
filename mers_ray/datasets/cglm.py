"""Continual Google Landmarks V2: the clean training images that have a timestamp, in order of time."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mers_ray.common.errors import InputError
from mers_ray.common.randomness import stream
from mers_ray.datasets.table import Table, TableError
from mers_ray.datasets.timestamps import parse_times

FEWEST_IMAGES = 25
TEST_SHARE = 0.1
TIMESTAMP_COLUMNS = {"id": ("imageid",), "timestamp": ("time", "date", "datetime")}


def cglm(landmarks: Path, timestamps: Path, date_order: str | None) -> Iterator[tuple[Path, str, str, float]]:
    """Path, label, split and timestamp."""
    clean = Table(landmarks / "train_clean.csv", {"landmarkid": (), "images": ()})
    labels = {image: row["landmarkid"] for _, row in clean.rows() for image in row["images"].split()}
    times = _times(timestamps, labels, date_order)
    sizes = Counter(labels[image] for image in times)
    images = [image for image in times if sizes[labels[image]] >= FEWEST_IMAGES]
    if not images:
        raise InputError(f"{timestamps}: no landmark of {clean.path} has {FEWEST_IMAGES} images with a timestamp.")
    images.sort(key=lambda image: (times[image], image))
    is_test = stream(0, "cglm").permutation(len(images)) < round(TEST_SHARE * len(images))
    for image, tested in zip(images, is_test, strict=True):
        if not (path := landmarks.joinpath("train", *image[:3], f"{image}.jpg")).is_file():
            raise InputError(f"the file {path} is not there. Unpack all the archives of the training set in its place.")
        yield path, labels[image], "test" if tested else "train", float(times[image])


def _times(path: Path, wanted: dict[str, str], date_order: str | None) -> dict[str, float]:
    rows: dict[str, int] = {}
    texts = []
    table = Table(path, TIMESTAMP_COLUMNS, looks_like_row=lambda cells: cells["id"] in wanted)
    for number, row in table.rows():
        if row["id"] in rows:
            raise TableError(path, number, f"{row['id']} is in row {rows[row['id']]} too. Remove one.")
        if row["id"] in wanted and row["timestamp"]:
            rows[row["id"]] = number
            texts.append(row["timestamp"])
    return dict(zip(rows, parse_times(path, list(rows.values()), texts, date_order), strict=True))
