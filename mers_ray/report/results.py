"""A sweep's runs as one DataFrame: the plan says which there should be, and the store what became of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from mers_ray.common.paths import expand_home
from mers_ray.results.labels import label_of
from mers_ray.results.metrics import METRICS, own_metrics
from mers_ray.results.names import is_bound, table_name
from mers_ray.results.outcome import PROVENANCE, Outcome
from mers_ray.results.prices import DOLLARS, Prices
from mers_ray.results.reader import read_outcomes
from mers_ray.results.rows import FlatSettings, setting_columns, shown_settings
from mers_ray.results.run_list import RunList, output_folder, read_run_list
from mers_ray.results.summary import Cell, Place, group_cells
from mers_ray.store.folder import Store
from mers_ray.store.records import SearchRecord
from mers_ray.tracking.reading import read_tracked

if TYPE_CHECKING:
    from mers_ray.training.networks import Classifier

CELL = ["table", "arm", "buffer_size"]


@dataclass(frozen=True)
class Results:
    """`runs` has a row for each planned run.

    Runs with the same `table`, `arm` and `buffer_size` differ only in their seed. `status` is `finished`,
    `failed` or `missing`, and only finished runs have metrics. A run that `diverged` has failed. `is_bound` marks
    runs without replay, or with unlimited memory and no budget.
    """

    name: str
    folder: Path | None  # None if it was read from a tracking server
    runs: pd.DataFrame
    settings: dict[str, FlatSettings]  # by run id
    varying: list[str]
    grid_keys: list[str]  # those that were not tuned
    searches: list[SearchRecord]
    prices: Prices
    outcomes: Mapping[str, Outcome]  # by run id
    run_list: RunList
    lower_is_better: tuple[str, ...] = ("forgetting",)
    notes: tuple[str, ...] = ()  # for every table, on how the runs were combined

    def label(self, name: object) -> str:
        """What people see for the name of an arm or a table."""
        return label_of(str(name), self.run_list.labels)

    def predictions(self, run_id: str, episode: int | None = None) -> pd.DataFrame:
        """A row for each test image, after this episode (counted from 1) or after the last."""
        from mers_ray.report.kept import read_predictions

        return read_predictions(self, run_id, episode)

    def network(self, run_id: str) -> "Classifier":
        """As the run left it, on the CPU and in eval mode. The sweep needs `keep: [weights]`."""
        from mers_ray.report.kept import read_network

        return read_network(self, run_id)

    def losses(self, run_id: str) -> pd.DataFrame:
        """A row for each epoch so far, of the classifier's and the self-supervised trainings."""
        from mers_ray.report.kept import read_losses

        return read_losses(self, run_id)

    @property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs.status == "finished"]

    @cached_property
    def cells(self) -> dict[Place, Cell]:
        runs = zip(places(self.runs), self.runs.run_id, strict=True)
        return group_cells((place, self.settings[run_id], self.outcomes[run_id]) for place, run_id in runs)


def places(frame: pd.DataFrame) -> list[Place]:
    """The table, arm and buffer size of each row."""
    return list(zip(frame.table, frame.arm, frame.buffer_size, strict=True))


def load(folder: str | Path, tracking_uri: str | None = None) -> Results:
    """Read a sweep, finished or not.

    `load("runs/NAME")` reads the store, and needs no MLflow. `load("NAME", tracking_uri="http://HOST:PORT")` reads
    MLflow, and needs no output folder. Both give the same frames.
    """
    if tracking_uri is not None:
        tracked = read_tracked(str(folder), tracking_uri)
        return assemble(tracked.run_list, None, tracked.outcomes, tracked.searches)
    folder = expand_home(folder)
    run_list, store = read_run_list(folder), Store(output_folder(folder))
    return assemble(run_list, folder, read_outcomes(store, run_list), run_list.searches(store))


def assemble(
    run_list: RunList, folder: Path | None, outcomes: Mapping[str, Outcome], searches: list[SearchRecord]
) -> Results:
    planned: dict[str, FlatSettings] = dict(run_list.runs)
    varying, grid_keys = run_list.varying, run_list.grid_keys(list(planned.values()))
    replaying = run_list.grid_keys([run for run in planned.values() if not is_bound(run)])
    rows = []
    for run_id, settings in planned.items():
        bound, outcome = is_bound(settings), outcomes[run_id]
        rows.append(
            {
                "run_id": run_id,
                "table": table_name(settings, grid_keys if bound else replaying),
                "arm": run_list.arms[run_id],
                "label": label_of(run_list.arms[run_id], run_list.labels),
                "is_bound": bound,
                **shown_settings(settings, varying),
                "status": outcome.status,
                "failure": outcome.failure,
                "curve": outcome.curve,
                "matrix": outcome.matrix,
                "step_curve": outcome.step_curve,
                **outcome.metrics,
                "diverged": outcome.diverged,
                **outcome.provenance(),
            }
        )
    columns = ["run_id", "table", "arm", "is_bound", *setting_columns(rows, varying)]
    columns += ["status", "failure", "curve", "matrix"]
    columns += [*METRICS, *DOLLARS, "diverged", *PROVENANCE, "step_curve", "label", *own_metrics(planned.values())]
    types = {"is_bound": bool, "diverged": bool, **dict.fromkeys(METRICS, float)}
    runs = pd.DataFrame(rows, columns=list(dict.fromkeys(columns))).astype(types)
    runs = runs.assign(**run_list.prices.dollars({key: runs[key] for key in METRICS}))
    return Results(
        run_list.name,
        folder,
        runs,
        planned,
        varying,
        grid_keys,
        searches,
        run_list.prices,
        outcomes,
        run_list,
        ("forgetting", *run_list.lower_is_better),
    )
