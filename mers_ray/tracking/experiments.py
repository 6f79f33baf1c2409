"""Which experiment is a sweep's. Each output folder has its own, so none hides or overwrites another's runs."""

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from mers_ray.store.folder import Store
from mers_ray.tracking.client import all_experiments, all_runs, connect
from mers_ray.tracking.identity import folder_id
from mers_ray.tracking.location import artifact_location, is_server, tracking_uri, view_tags
from mers_ray.tracking.moving import follow_move, sweep_name
from mers_ray.tracking.tags import CONTENT_TAG, FOLDER_TAG, ID_TAG, PLACE_TAG, SWEEP_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run


def has_own_database() -> bool:
    """Whether sweeps are tracked in `runs/mlflow.db`, which no other folder writes."""
    return not os.environ.get("MLFLOW_TRACKING_URI")


def full_name(name: str, identity: str) -> str:
    """For a sweep whose plain name another folder has taken."""
    return f"{name} [{identity}]"


def open_client(out: Path, name: str | None = None) -> "MlflowClient":
    """If the folder has moved, its experiments follow it first: the one of the sweep `name`, or else all."""
    uri = tracking_uri(out)
    with _lock(out):
        client, identity = connect(uri), folder_id(out)
        if not is_server(uri):  # a server keeps artifacts where it likes
            # The newest first: after an interrupted move, the folder may have moved again.
            for experiment in sorted(all_experiments(client), key=lambda found: -(found.creation_time or 0)):
                is_ours = has_own_database() or experiment.tags.get(FOLDER_TAG) == identity
                if is_ours and name in (None, sweep_name(experiment)):
                    follow_move(client, out, experiment)
    return client


def open_experiment(client: "MlflowClient", out: Path, name: str) -> "Experiment":
    """The folder's experiment for this sweep, which is made if there is none."""
    with _lock(out):
        identity = folder_id(out)
    tags = {SWEEP_TAG: name, FOLDER_TAG: identity, PLACE_TAG: f"{socket.gethostname()}:{out.resolve()}"}
    tags |= view_tags()
    plain, second = client.get_experiment_by_name(name), client.get_experiment_by_name(full_name(name, identity))
    experiment = second
    if second is None and plain is not None and _is_ours(client, plain, identity, Store(out)):
        experiment = plain

    if experiment is None:
        artifacts = None if is_server(tracking_uri(out)) else artifact_location(out, name)
        tags["mlflow.experimentKind"] = "custom_model_development"
        free_name = name if plain is None else full_name(name, identity)
        experiment = client.get_experiment(client.create_experiment(free_name, artifacts, tags))
    if experiment.lifecycle_stage == "deleted":  # it would keep its name from being used again
        client.restore_experiment(experiment.experiment_id)
    for key, value in tags.items():
        if experiment.tags.get(key) != value:
            client.set_experiment_tag(experiment.experiment_id, key, value)
    if plain is not None and plain.experiment_id != experiment.experiment_id:
        _take_back_runs(client, plain, Store(out))
    return client.get_experiment(experiment.experiment_id)


def was_computed_in(store: Store, run: "Run") -> bool:
    """Release 0.2.0 tagged no folder. Two folders may have a run of one id, but not begun in the same millisecond."""
    run_id = run.data.tags.get(ID_TAG, "").rpartition("/")[2]  # a trial's id follows its search's
    record = store.record(run_id) if run_id else None
    if record is None:
        return bool(run_id) and store.search(run_id) is not None
    return int(record.started_at * 1000) == run.info.start_time


def _is_ours(client: "MlflowClient", experiment: "Experiment", identity: str, store: Store) -> bool:
    if has_own_database():
        return True
    if FOLDER_TAG in experiment.tags:
        return experiment.tags[FOLDER_TAG] == identity
    # It was made by release 0.2.0, or by hand.
    runs = [run for run in all_runs(client, experiment.experiment_id, deleted_too=True) if not _is_search(run)]
    return not runs or any(was_computed_in(store, run) for run in runs)


def _take_back_runs(client: "MlflowClient", shared: "Experiment", store: Store) -> None:
    """Release 0.2.0 put two folders' runs in one experiment. Ours now go to our own, and would be there twice."""
    for run in list(all_runs(client, shared.experiment_id)):
        if CONTENT_TAG not in run.data.tags and not _is_search(run) and was_computed_in(store, run):
            client.delete_run(run.info.run_id)


def _is_search(run: "Run") -> bool:
    """A search has no time of its own in the store, so it does not show which folder made it."""
    return run.data.tags.get("role") == "search"


def _lock(out: Path) -> FileLock:
    """Two processes that create the database at once corrupt it."""
    return FileLock(out / "mlflow.lock")
