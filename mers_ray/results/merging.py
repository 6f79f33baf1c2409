"""Merging two output folders. Where they disagree, the one that is merged into keeps its own."""

import shutil
from pathlib import Path
from typing import Any

from mers_ray.results.reader import read_outcomes
from mers_ray.results.rows import data_paths
from mers_ray.results.run_list import (
    FILE,
    RunList,
    last_run_list,
    read_run_list,
    sweep_lock,
    write_run_list,
    write_sweep_results,
)
from mers_ray.store.files import atomic_write
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord

# Files in these folders are named after their content, so one that is there already is left alone.
SHARED_FOLDERS = ("shared", "losses", "plugins")


class Merge:
    def __init__(self, source: Path, into: Path) -> None:
        self._source, self._into, self._theirs, self._ours = source, into, Store(source), Store(into)
        self.added = self.equal = 0
        self.conflicts: list[str] = []

    def run(self) -> None:
        """Merge the runs first, and then the sweeps that list them. This can be repeated after an interruption."""
        for folder in SHARED_FOLDERS:
            for file in sorted((self._theirs.root / folder).rglob("[!.]*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    _copy_if_absent(file, self._ours.root / file.relative_to(self._theirs.root))
        for run_id in self._theirs.run_ids():
            with self._ours.lock(run_id):
                self._merge_run(run_id)
        for key in self._theirs.search_keys():
            _copy_if_absent(self._theirs.search_file(key), self._ours.search_file(key))
            theirs, ours = self._theirs.search(key), self._ours.search(key)
            if theirs and ours and theirs.trials != ours.trials:
                self.conflicts.append(f"the search '{ours.name}' has other trials in {self._source}. Yours stays.")
        for plan in sorted(self._source.glob(f"*/{FILE}")):
            with sweep_lock(self._into, plan.parent.name):
                self._merge_sweep(plan.parent.name)

    def _merge_run(self, run_id: str) -> None:
        theirs, ours = self._theirs.record(run_id), self._ours.record(run_id)
        source, target = self._theirs.run_folder(run_id), self._ours.run_folder(run_id)
        if theirs and ours and theirs.finished and ours.finished:
            if _numbers(theirs) == _numbers(ours):
                self.equal += 1
            else:
                self.conflicts.append(self._difference(ours, theirs))
        elif not target.exists() or (theirs and theirs.finished and not self._ours.adoption(run_id)):
            unfinished = self._ours.root / "merging" / run_id
            shutil.rmtree(unfinished, ignore_errors=True)
            shutil.copytree(source, unfinished, ignore=shutil.ignore_patterns(".*", "progress.json"))
            self._ours.set_aside(target)
            target.parent.mkdir(exist_ok=True)
            unfinished.rename(target)
            self.added += theirs is not None

    def _difference(self, ours: RunRecord, theirs: RunRecord) -> str:
        here, there = (record.episodes[-1].average_accuracy for record in (ours, theirs))
        differing = [key for key, values in ours.conditions.items() if theirs.conditions[key] != values]
        cause = f" They differ in {' and '.join(differing)}." if differing else ""
        return (
            f"the run {ours.run_id} ends at {here:.2f} in {self._into}, and at {there:.2f} in {self._source}, "
            f"with other accuracies or exemplars on the way.{cause} The one in {self._into} stays."
        )

    def _merge_sweep(self, name: str) -> None:
        theirs, folder = read_run_list(self._source / name), self._into / name
        merged = theirs if (ours := last_run_list(folder)) is None else self._joined(ours, theirs)
        write_run_list(folder, merged)
        write_sweep_results(folder, merged, read_outcomes(self._ours, merged))

    def _joined(self, ours: RunList, theirs: RunList) -> RunList:
        """Join two run lists. A run whose settings ours has already is left out, or one seed would count twice."""
        runs, taken = dict(ours.runs), {_key(settings): run_id for run_id, settings in ours.runs.items()}
        paths = {record.data: data_paths(ours.runs[one]) for one in ours.runs if (record := self._ours.record(one))}
        for run_id, settings in theirs.runs.items():
            if run_id in runs or (record := self._theirs.record(run_id)) is None:
                continue
            # The same images lie elsewhere on another machine, which must not split the tables.
            settings = settings | paths.get(record.data, {})
            if other := taken.get(_key(settings)):
                self.conflicts.append(
                    f"the sweep '{ours.name}' has {other} where {self._source} has {run_id}: the same settings, with "
                    "other code or data. Both are in the store, and the sweep goes on showing the first."
                )
            else:
                runs[run_id] = settings
        content = ours.model_dump() | {"runs": runs, "shared": sorted({*ours.shared, *theirs.shared})}
        content |= {"adopted": theirs.adopted | ours.adopted, "labels": theirs.labels | ours.labels}
        content["tuning"] = {key: list(dict.fromkeys([*own, *getattr(theirs.tuning, key)])) for key, own in ours.tuning}
        return RunList.model_validate(
            content | {"lower_is_better": sorted({*ours.lower_is_better, *theirs.lower_is_better})}
        )


def _numbers(record: RunRecord) -> list[Any]:
    return [(episode.accuracy, episode.pooled, episode.exemplars, episode.metrics) for episode in record.episodes]


def _key(settings: dict[str, Any]) -> str:
    return repr(sorted(settings.items()))


def _copy_if_absent(source: Path, target: Path) -> None:
    if not target.exists():
        with atomic_write(target) as copy, source.open("rb") as original:
            shutil.copyfileobj(original, copy)
