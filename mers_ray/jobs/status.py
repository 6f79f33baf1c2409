"""What the store already holds of a sweep's jobs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mers_ray.identity.release_0_2 import as_declared
from mers_ray.jobs.job import Job
from mers_ray.jobs.migration import settings_digest_in_0_2
from mers_ray.jobs.parts import file_settings
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord


@dataclass(frozen=True)
class Earlier:
    """The same run as other code computed it, wholly or in part."""

    record: RunRecord
    changed: tuple[str, ...]  # the parts that differ from today's


@dataclass(frozen=True)
class Status:
    finished: dict[Job, RunRecord] = field(default_factory=dict)
    unfinished: list[Job] = field(default_factory=list)
    outdated: dict[Job, list[Earlier]] = field(default_factory=dict)  # of the unfinished. The furthest comes first


class EarlierRuns:
    """The store's runs, by the first half of their ids, which other code has in common with today's."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids: dict[str, list[str]] = defaultdict(list)
        for run_id in store.run_ids():
            self._ids[run_id.partition("-")[0]].append(run_id)

    def of(self, job: Job) -> list[Earlier]:
        """The furthest first, and then the latest."""
        run_ids = [run_id for half in settings_digests(job) for run_id in self._ids[half] if run_id != job.run_id]
        records = [record for run_id in run_ids if (record := self._store.record(run_id))]
        records = [record for record in records if _has_same_settings(job, record)]
        records.sort(key=_progress, reverse=True)
        return [Earlier(record, changed_parts(job, record)) for record in records]


def finished_record(store: Store, job: Job) -> RunRecord | None:
    record = store.record(store.stored_id(job.run_id))
    return record if record and record.finished else None


def read_status(store: Store, jobs: Iterable[Job]) -> Status:
    status, earlier_runs = Status(), EarlierRuns(store)
    for job in jobs:
        if record := finished_record(store, job):
            status.finished[job] = record
            continue
        status.unfinished.append(job)
        if earlier := [one for one in earlier_runs.of(job) if one.record.episodes]:
            status.outdated[job] = earlier
    return status


def settings_digests(job: Job) -> set[str]:
    """What the first half of the job's id is, and was."""
    today = job.run_id.partition("-")[0]
    return {today, settings_digest_in_0_2(job)} if job.parts.files else {today}


def changed_parts(job: Job, record: RunRecord) -> tuple[str, ...]:
    then = as_declared(record.code)
    changed = [key for key in job.code | then if job.code.get(key) != then.get(key)]
    # A file that was not at its default was in the first half of 0.2.0's id, so it is known to be the same.
    return tuple(key for key in changed if key in then or key not in _given_files(job))


def with_other_data(store: Store, jobs: Iterable[Job], last_time: Mapping[str, Mapping[str, Any]]) -> list[Job]:
    """The jobs that had a result under the same settings when the sweep last ran, but on other images or labels."""
    run_ids = {repr(sorted(settings.items())): run_id for run_id, settings in last_time.items()}
    found = []
    for job in jobs:
        run_id = run_ids.get(repr(sorted(job.config.settings.items())))
        if run_id and (record := store.record(run_id)) and record.episodes and record.data != job.data_digest:
            found.append(job)
    return found


def _progress(record: RunRecord) -> tuple[int, float]:
    return len(record.episodes), record.episodes[-1].finished_at if record.episodes else 0


def _has_same_settings(job: Job, record: RunRecord) -> bool:
    """An id leaves out defaults, which may have changed with the code, and paths. A file may have moved."""
    changed = changed_parts(job, record)
    unchanged_files = [key for key in job.code if key in job.config.settings and "." in key and key not in changed]
    for key, value in record.settings.items():
        if job.config.settings.get(key, value) != value and not key.startswith("data.") and key not in unchanged_files:
            return False
    return True


def _given_files(job: Job) -> set[str]:
    """The parts that are a single file, named by a setting that is not at its default."""
    return {
        f"{key}.{name}"
        for key, component in job.components.items()
        for name, value in file_settings(component).items()
        if isinstance(value, Path) and value.is_file() and name in component.model_dump(exclude_defaults=True)
    }
