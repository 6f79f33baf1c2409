"""`runs/NAME/plan.json`: the runs that a sweep is made of, so that a report knows which are missing."""

from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import BaseFileLock
from pydantic import BaseModel

from mers_ray.common.errors import InputError, suggest
from mers_ray.results.prices import Prices
from mers_ray.results.rows import varying_keys
from mers_ray.store.files import digest, read_json, write_json
from mers_ray.store.folder import Store
from mers_ray.store.records import SearchRecord

FILE = "plan.json"


class Tuning(BaseModel):
    searches: list[str] = []  # their keys in the store
    grid_keys: list[str] = []  # the settings that tell the cells apart

    def untuned(self, varying: list[str]) -> list[str]:
        """A tuned setting varies too, but must not put the cells in different tables."""
        return self.grid_keys if self.searches else varying


class Roster(BaseModel):
    name: str  # of the MLflow experiment
    runs: dict[str, dict[str, Any]]  # each run's settings, by its id in the store
    shared: list[str] = []  # the keys of the shared pieces that they need
    tuning: Tuning = Tuning()
    prices: Prices = Prices()

    def searches(self, store: Store) -> list[SearchRecord]:
        return [record for key in self.tuning.searches if (record := store.search(key))]

    @cached_property
    def varying(self) -> list[str]:
        return varying_keys(list(self.runs.values()))


def sweep_lock(out: Path, name: str) -> BaseFileLock:
    """Its holder alone writes the sweep's folder and its experiment in MLflow."""
    return Store(out).lock(f"sweep-{digest(name)}")


def write_roster(folder: Path, roster: Roster) -> None:
    write_json(folder / FILE, roster.model_dump(mode="json"))


def read_roster(folder: Path) -> Roster:
    if folder.is_dir() and (content := read_json(folder / FILE)):
        return Roster(**content)
    sweeps = [str(path.parent) for parent in (folder, folder.parent) for path in parent.glob(f"*/{FILE}")]
    hint = suggest(folder, sweeps) if sweeps else "Run a sweep first, and then name its folder, runs/NAME."
    raise InputError(f"{folder} is not the folder of a sweep. {hint}")
