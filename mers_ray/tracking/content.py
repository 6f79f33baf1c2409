"""What MLflow holds of a run: params, metrics, tags and artifacts."""

import json
import re
import shutil
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import Any

from mers_ray.results.metrics import average_accuracies, final_metrics
from mers_ray.results.names import arm_name
from mers_ray.results.rows import ALWAYS_SHOWN, FlatSettings, cell_value, write_csv
from mers_ray.store.records import RunRecord

# The report reads these in one search. A metric's history would take a request for each run.
CURVE_TAG, MATRIX_TAG = "mers_ray.aa", "mers_ray.matrix"
LONGEST_TAG = 8000


def params(settings: FlatSettings) -> dict[str, str]:
    values = {**ALWAYS_SHOWN, "arm": arm_name(settings), **{key: cell_value(settings, key) for key in settings}}
    return {_key(key): str(value) for key, value in values.items()}


def metrics(record: RunRecord) -> Iterator[tuple[str, Any, int]]:
    """Key, value and step."""
    averages = average_accuracies(record.episodes)
    for step, (episode, average) in enumerate(zip(record.episodes, averages, strict=True), start=1):
        yield "aa", average, step
        yield from ((f"accuracy.episode_{j}", value, step) for j, value in enumerate(episode.accuracy, start=1))
        yield from ((f"accuracy.{part}", value, step) for part, value in episode.pooled.items())
        yield from ((_key(key), median(values), step) for key, values in episode.selector_values.items())
    if record.finished:
        yield from ((key, value, len(averages)) for key, value in final_metrics(record).items())


def provenance_tags(record: RunRecord) -> dict[str, str]:
    tags = {"data": record.data} | {f"code.{_key(part)}": code for part, code in record.code.items()}
    return tags | {f"environment.{key}": value for key, value in record.environment.items()}


def accuracy_tags(record: RunRecord) -> dict[str, str]:
    rounded: dict[str, list] = {CURVE_TAG: [round(value, 3) for value in average_accuracies(record.episodes)]}
    if record.episodes[0].accuracy:
        rounded[MATRIX_TAG] = [[round(value, 2) for value in episode.accuracy] for episode in record.episodes]
    texts = {key: json.dumps(value, separators=(",", ":")) for key, value in rounded.items()}
    return {key: text for key, text in texts.items() if len(text) <= LONGEST_TAG}


def write_artifacts(folder: Path, record: RunRecord, settings: FlatSettings, sheet: Path) -> None:
    (folder / "config.json").write_text(json.dumps({"base": settings}, indent=2))  # also a sweep file
    if width := len(record.episodes[-1].accuracy):
        columns = ["after_episode", *(f"episode_{j + 1}" for j in range(width))]
        rows = [dict(zip_longest(columns, [t, *e.accuracy], fillvalue="")) for t, e in enumerate(record.episodes, 1)]
        write_csv(folder / "matrix.csv", columns, rows)
    if sheet.exists():
        shutil.copy(sheet, folder)


def _key(key: str) -> str:
    """MLflow allows few characters in a key."""
    return re.sub(r"[^\w.\-: ]", "_", key)
