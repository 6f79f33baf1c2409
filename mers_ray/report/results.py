"""A sweep's runs as one DataFrame: the plan says which there should be, and MLflow what became of them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from mers_ray.common.errors import InputError, one_line
from mers_ray.results.metrics import METRICS
from mers_ray.results.names import arm_name, full_arm_name, is_bound, table_name
from mers_ray.results.prices import Prices
from mers_ray.results.roster import Roster, read_roster, sweep_lock
from mers_ray.results.rows import ALWAYS_SHOWN, FlatSettings, cell_value
from mers_ray.store.folder import Store
from mers_ray.store.records import SearchRecord
from mers_ray.tracking.content import CURVE_TAG, MATRIX_TAG
from mers_ray.tracking.location import open_client, tracking_uri, without_credentials
from mers_ray.tracking.mirror import ID_TAG, Mirror, all_runs

COLUMNS = ("run_id", "table", "arm", "is_bound", "status", "failure", "curve", "matrix")
STATUS = {"FINISHED": "finished", "FAILED": "failed"}


@dataclass(frozen=True)
class Results:
    """`runs` has a row for each planned run.

    Runs with the same `table`, `arm` and `buffer_size` differ only in their seed. `status` is `finished`,
    `failed` or `missing`, and only finished runs have metrics. `is_bound` marks runs without replay, or with
    unlimited memory and no budget.
    """

    name: str
    folder: Path
    runs: pd.DataFrame
    settings: dict[str, FlatSettings]  # by run id
    varying: list[str]
    grid_keys: list[str]  # those that were not tuned
    searches: list[SearchRecord]
    prices: Prices

    @property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs.status == "finished"]


def load(folder: str | Path) -> Results:
    """Read `runs/NAME`, finished or not. `MLFLOW_TRACKING_URI` is honoured."""
    folder = Path(folder).expanduser()
    roster = read_roster(folder)
    out = folder.resolve().parent
    try:
        tracked = _read_tracked(out, roster.name)
        if _catch_up(out, roster, tracked):
            tracked = _read_tracked(out, roster.name)
    except Exception as error:
        problem = f"could not read MLflow at {tracking_uri(out)} ({one_line(error)[:400]})."
        raise InputError(without_credentials(problem)) from None
    return assemble(roster, folder, tracked)


def assemble(roster: Roster, folder: Path, tracked: dict[str, dict[str, Any]]) -> Results:
    planned: dict[str, FlatSettings] = dict(roster.runs)
    varying, grid_keys = roster.varying, roster.grid_keys(list(planned.values()))
    replaying = roster.grid_keys([run for run in planned.values() if not is_bound(run)])
    rows = []
    for run_id, settings in planned.items():
        bound = is_bound(settings)
        rows.append(
            {
                "run_id": run_id,
                "table": table_name(settings, grid_keys if bound else replaying),
                "arm": arm_name(settings) if bound else full_arm_name(settings, replaying),
                "is_bound": bound,
                **{key: settings.get(key, absent) for key, absent in ALWAYS_SHOWN.items()},
                **{key: cell_value(settings, key) for key in varying},
                **{"status": "missing", "failure": "", "curve": None, "matrix": None},
                **dict.fromkeys(METRICS, float("nan")),
                **tracked.get(run_id, {}),
            }
        )
    runs = pd.DataFrame(rows, columns=None if rows else [*COLUMNS, *ALWAYS_SHOWN, *METRICS]).astype({"is_bound": bool})
    runs = runs.assign(**roster.prices.dollars({key: runs[key] for key in METRICS}))
    searches = roster.searches(Store(folder.resolve().parent))
    return Results(roster.name, folder, runs, planned, varying, grid_keys, searches, roster.prices)


def _catch_up(out: Path, roster: Roster, tracked: dict[str, dict[str, Any]]) -> bool:
    """MLflow is behind the store after a kill, an outage or a deleted database. A running sweep sees to it itself."""
    store, known = Store(out), {run_id: row["status"] for run_id, row in tracked.items()}
    behind = [
        run_id
        for run_id in roster.runs
        if known.get(run_id) != "finished"
        and (record := store.record(run_id))
        and (record.finished or (store.failure(run_id) and known.get(run_id) != "failed"))
    ]
    if behind:
        with suppress(filelock.Timeout), sweep_lock(out, roster.name).acquire(blocking=False):
            mirror = Mirror(out, roster)
            for run_id in behind:
                mirror.update(run_id)
            mirror.update_searches()
            return True
    return False


def _read_tracked(out: Path, name: str) -> dict[str, dict[str, Any]]:
    client = open_client(out)
    experiment = client.get_experiment_by_name(name)
    tracked = {}
    for run in all_runs(client, experiment.experiment_id) if experiment else ():
        tags, status = run.data.tags, STATUS.get(run.info.status, "missing")
        row: dict[str, Any] = {"status": status, "failure": tags.get("failure", "")}
        if status == "finished":
            row |= {key: value for key, value in run.data.metrics.items() if key in METRICS}
            row |= {
                "curve": json.loads(tags.get(CURVE_TAG, "null")),
                "matrix": json.loads(tags.get(MATRIX_TAG, "null")),
            }
        tracked[tags.get(ID_TAG, "")] = row
    return tracked
