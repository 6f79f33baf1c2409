"""What MLflow should hold of a run: params, metrics, tags and artifacts."""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import Any

from mers_ray.results.metrics import LATER_METRICS, average_accuracies, own_metrics
from mers_ray.results.names import arm_name, described, run_name
from mers_ray.results.outcome import Outcome, finished_outcome
from mers_ray.results.reader import read_run
from mers_ray.results.rows import ALWAYS_SHOWN, FlatSettings, cell_value, write_csv
from mers_ray.results.run_list import RunList
from mers_ray.store.files import digest
from mers_ray.store.folder import Store
from mers_ray.store.records import EpisodeRecord, RunRecord, TrialRecord
from mers_ray.tracking.packing import pack
from mers_ray.tracking.tags import CURRENT_TAG, ID_TAG, PARENT_TAG

RUN_STATUS = {"finished": "FINISHED", "failed": "FAILED", "missing": "KILLED"}
TRIAL_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "stopped": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
LONGEST_FAILURE = 2000


@dataclass(frozen=True)
class RunView:
    record: RunRecord | None  # None if the run failed before it could write one
    outcome: Outcome
    settings: FlatSettings
    name: str
    status: str  # RUNNING, FINISHED, FAILED or KILLED
    own_tags: dict[str, str]

    @property
    def episodes(self) -> list[EpisodeRecord]:
        return self.record.episodes if self.record else []

    @property
    def start_time(self) -> int | None:
        return int(self.record.started_at * 1000) if self.record else None

    def params(self) -> dict[str, str]:
        used = {key: cell_value(self.settings, key) for key in self.settings}
        values = {**ALWAYS_SHOWN, "arm": arm_name(self.settings), **used}
        return {_key(key): str(value) for key, value in values.items()}

    def metrics(self) -> Iterator[tuple[str, Any, int]]:
        """Key, value and step."""
        averages = average_accuracies(self.episodes)
        for step, (episode, average) in enumerate(zip(self.episodes, averages, strict=True), start=1):
            yield "aa", average, step
            yield from ((f"accuracy.episode_{j}", value, step) for j, value in enumerate(episode.accuracy, start=1))
            yield from ((f"accuracy.{part}", value, step) for part, value in episode.pooled.items())
            yield from ((_key(key), median(values), step) for key, values in episode.selector_values.items())
            yield from ((key, value, step) for key, value in episode.metrics.items())
        by_episode = self.episodes[-1].metrics if self.episodes else {}
        yield from ((key, value, len(averages)) for key, value in self.outcome.metrics.items() if key not in by_episode)

    def content_hash(self, episodes: int) -> str:
        """Of what MLflow cannot take back, once so many episodes have been sent."""
        # So that a run from before these metrics gets them added, and is not taken for another run.
        added = set(LATER_METRICS) - set(own_metrics([self.settings]))
        sent = [metric for metric in self.metrics() if metric[2] <= episodes and metric[0] not in added]
        return digest([self.start_time, sent])

    def tags(self) -> dict[str, str]:
        """An empty value stands for a tag that the run should not have."""
        tags = {"mlflow.runName": self.name, CURRENT_TAG: "true", **self.own_tags}
        if self.record:
            tags["data"] = self.record.data
            tags |= {f"code.{_key(part)}": code for part, code in self.record.code.items()}
            tags |= {f"environment.{key}": value for key, value in self.record.environment.items()}
        has_failed = self.status == "FAILED"
        tags["failure"] = self.outcome.failure[:LONGEST_FAILURE] if has_failed else ""
        tags["diverged"] = "true" if has_failed and self.outcome.diverged else ""
        return tags | {key: str(value) for key, value in self.outcome.provenance().items()}

    def write_artifacts(self, folder: Path, store: Store) -> None:
        (folder / "config.json").write_text(json.dumps({"base": self.settings}, indent=2))  # also a sweep file
        if matrix := self.outcome.matrix:
            columns = ["after_episode", *(f"episode_{j + 1}" for j in range(len(matrix[-1])))]
            rows = [dict(zip_longest(columns, [t, *row], fillvalue="")) for t, row in enumerate(matrix, start=1)]
            write_csv(folder / "matrix.csv", columns, rows)
        if self.record and (sheet := store.sheet(self.record.run_id)).exists():
            shutil.copy(sheet, folder)


def run_view(store: Store, run_list: RunList, run_id: str, is_running: bool) -> RunView | None:
    """None if the store has nothing of the run."""
    record, outcome = read_run(store, run_list, run_id)
    if record is None and outcome.status == "missing":
        return None
    settings = run_list.runs[run_id]
    status = "RUNNING" if is_running and outcome.status != "finished" else RUN_STATUS[outcome.status]
    tags = {ID_TAG: run_id, "role": "run", **pack("outcome", outcome.model_dump(mode="json"))}
    return RunView(record, outcome, _as_it_ran(settings, record), run_name(settings, run_list.varying), status, tags)


def trial_view(store: Store, trial: TrialRecord, number: int, key: str, parent: str) -> RunView | None:
    """A trial that was stopped has no final metrics, even if another search has taken its run to the end."""
    record = store.record(trial.run_id)
    if record is None:
        return None
    if trial.state != "running":
        record.episodes = record.episodes[: len(trial.scores)]
    status, outcome = TRIAL_STATUS[trial.state], Outcome(status="missing")
    if record.finished:
        outcome = finished_outcome(record)
    elif status == "FAILED":
        outcome = Outcome(
            status="failed", failure=store.failure(trial.run_id) or "", diverged=trial.state == "diverged"
        )
    name = " ".join([f"trial {number}", *described(trial.values, trial.values)])
    if trial.state == "stopped":
        name += " (stopped)"
    tags = {ID_TAG: key, "role": "trial", "trial": trial.state, PARENT_TAG: parent}
    return RunView(record, outcome, _as_it_ran(trial.settings, record), name, status, tags)


def _as_it_ran(settings: FlatSettings, record: RunRecord | None) -> FlatSettings:
    """A sweep may list a run's precision as `auto`. Its record has the one that it used."""
    return {**settings, "train.precision": record.settings["train.precision"]} if record else settings


def _key(key: str) -> str:
    """MLflow allows few characters in a key."""
    return re.sub(r"[^\w.\-: ]", "_", key)
