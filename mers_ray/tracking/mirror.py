"""Copying runs from the store to an MLflow experiment. Doing it twice changes nothing."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mers_ray.results.names import described, run_name
from mers_ray.results.roster import Roster
from mers_ray.results.rows import FlatSettings
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord, SearchRecord
from mers_ray.tracking import content
from mers_ray.tracking.location import artifact_location, is_server, open_client, tracking_uri, view_tag

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

ID_TAG = "run_id"
STATE_TAG = "mers_ray.logged"
CURRENT_TAG = "current"  # false once the sweep's file or code no longer gives this run
TRIAL_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "stopped": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
MOST_METRICS, MOST_PARAMS = 800, 100  # in one request


@dataclass(frozen=True)
class RunView:
    record: RunRecord
    settings: FlatSettings
    name: str
    status: str  # RUNNING, FINISHED, FAILED or KILLED
    failure: str | None
    tags: dict[str, str]

    @property
    def state(self) -> str:
        return f"{self.status} {len(self.record.episodes)} {self.name}"


class Mirror:
    """The caller holds the sweep's lock."""

    def __init__(self, out: Path, roster: Roster) -> None:
        self.client, self._store, self._roster = open_client(out), Store(out), roster
        self.experiment_id = self._experiment(out, roster.name)
        self._runs: dict[str, tuple[str, dict[str, str]]] = {
            run.data.tags[ID_TAG]: (run.info.run_id, run.data.tags)
            for run in all_runs(self.client, self.experiment_id)
            if ID_TAG in run.data.tags
        }
        trials = [trial.run_id for search in roster.searches(self._store) for trial in search.counted]
        current = {*roster.runs, *roster.tuning.searches, *trials}
        for run_id, (mlflow_id, tags) in self._runs.items():
            if tags.get(CURRENT_TAG) != (wanted := str(run_id.rpartition("/")[2] in current).lower()):
                self.client.set_tag(mlflow_id, CURRENT_TAG, wanted)

    def update(self, run_id: str, is_running: bool = False) -> None:
        if run_id in self._roster.runs and (record := self._store.record(run_id)):  # not a search's trial
            settings = self._roster.runs[run_id]
            failure = None if record.finished or is_running else self._store.failure(run_id)
            status = "FINISHED" if record.finished else "RUNNING" if is_running else "FAILED" if failure else "KILLED"
            name, tags = run_name(settings, self._roster.varying), {ID_TAG: run_id, "role": "run"}
            self._send(RunView(record, settings, name, status, failure, tags))

    def update_searches(self) -> None:
        """Each is a run with its trials nested under it. A trial that was stopped has no final metrics."""
        for search in self._roster.searches(self._store):
            parent = self._update_search(search)
            for number, trial in enumerate(search.counted, start=1):
                key = f"{search.key}/{trial.run_id}"  # two searches may try the same run
                is_sent = key in self._runs and self._runs[key][1].get("trial") == trial.state != "running"
                if not is_sent and (record := self._store.record(trial.run_id)):
                    if trial.state != "running":
                        record.episodes = record.episodes[: len(trial.scores)]
                    name = " ".join([f"trial {number}", *described(trial.values, trial.values)])
                    name += " (stopped)" if trial.state == "stopped" else ""
                    tags = {ID_TAG: key, "role": "trial", "trial": trial.state, "mlflow.parentRunId": parent}
                    status = TRIAL_STATUS[trial.state]
                    failure = self._store.failure(trial.run_id) if status == "FAILED" else None
                    self._send(RunView(record, trial.settings, name, status, failure, tags))

    def _update_search(self, search: SearchRecord) -> str:
        if search.key not in self._runs:
            tags = {ID_TAG: search.key, CURRENT_TAG: "true", "role": "search"}
            run = self.client.create_run(self.experiment_id, tags=tags, run_name=f"search: {search.name}")
            self._runs[search.key] = run.info.run_id, tags
        mlflow_id, tags = self._runs[search.key]
        winner = " ".join(described(search.winner.values, search.winner.values)) if search.winner else ""
        is_open = any(trial.state == "running" for trial in search.counted)
        status = "RUNNING" if is_open or (len(search.trials) < search.samples and not search.is_used_up) else "FINISHED"
        if tags.get(STATE_TAG) != (state := f"{status} {winner}"):
            self.client.set_tag(mlflow_id, "winner", winner)
            self.client.update_run(mlflow_id, status)
            self.client.set_tag(mlflow_id, STATE_TAG, state)
            tags[STATE_TAG] = state
        return mlflow_id

    def _send(self, view: RunView) -> None:
        from mlflow.entities import Metric, Param, RunTag

        record = view.record
        mlflow_id, tags = self._runs.get(view.tags[ID_TAG]) or self._create(view)
        if tags.get(STATE_TAG) == view.state:
            return
        logged = int(tags[STATE_TAG].split()[1]) if STATE_TAG in tags else 0
        if STATE_TAG not in tags:
            params = [Param(key, value) for key, value in content.params(view.settings).items()]
            for start in range(0, len(params), MOST_PARAMS):
                self.client.log_batch(mlflow_id, params=params[start : start + MOST_PARAMS])
        # Timestamps come from the store, so MLflow drops a row that an interrupted update has sent already.
        metrics = [
            Metric(key, value, int(record.episodes[step - 1].finished_at * 1000), step)
            for key, value, step in content.metrics(record)
            if step > logged
        ]
        for start in range(0, len(metrics), MOST_METRICS):
            self.client.log_batch(mlflow_id, metrics=metrics[start : start + MOST_METRICS])
        if record.finished and (logged < len(record.episodes) or content.CURVE_TAG not in tags):
            self._log_artifacts(mlflow_id, view)
        # Before the status, so that a report never finds a finished run without them.
        wanted = {
            "mlflow.runName": view.name,
            **view.tags,
            **(content.accuracy_tags(record) if record.finished else {}),
        }
        if view.failure or tags.get("failure"):
            wanted["failure"] = (view.failure or "")[:2000]
        if changed := {key: value for key, value in wanted.items() if tags.get(key) != value}:
            self.client.log_batch(mlflow_id, tags=[RunTag(*item) for item in changed.items()])
        if view.status != "RUNNING":
            ended = int(record.episodes[-1].finished_at * 1000) if record.finished else None
            self.client.set_terminated(mlflow_id, view.status, ended)
        elif not tags.get(STATE_TAG, "RUNNING").startswith("RUNNING"):
            self.client.update_run(mlflow_id, view.status)
        self.client.set_tag(mlflow_id, STATE_TAG, view.state)  # last, so that an interrupted update is repeated
        tags.update(changed, **{STATE_TAG: view.state})

    def _log_artifacts(self, mlflow_id: str, view: RunView) -> None:
        with tempfile.TemporaryDirectory() as folder:
            content.write_artifacts(Path(folder), view.record, view.settings, self._store.sheet(view.record.run_id))
            self.client.log_artifacts(mlflow_id, folder)

    def _create(self, view: RunView) -> tuple[str, dict[str, str]]:
        record = view.record
        tags = {"mlflow.runName": view.name, **view.tags, CURRENT_TAG: "true", **content.provenance_tags(record)}
        run = self.client.create_run(self.experiment_id, int(record.started_at * 1000), tags, view.name)
        self._runs[tags[ID_TAG]] = run.info.run_id, tags
        return self._runs[tags[ID_TAG]]

    def _experiment(self, out: Path, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = None if is_server(tracking_uri(out)) else artifact_location(out, name)
            tags = dict([("mlflow.experimentKind", "custom_model_development"), view_tag()])
            return self.client.create_experiment(name, artifacts, tags)
        if experiment.lifecycle_stage == "deleted":  # it would keep its name from being used again
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def all_runs(client: "MlflowClient", experiment_id: str) -> Iterator["Run"]:
    token = None
    while True:
        page = client.search_runs([experiment_id], page_token=token)
        yield from page
        if not (token := page.token):
            return
