"""Adopting results that other code computed, when the user vouches that the numbers are the same, and undoing that."""

import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from mers_ray.jobs.fixes import FIXES
from mers_ray.jobs.job import Job
from mers_ray.jobs.migration import key_in_0_2
from mers_ray.jobs.rerun import set_run_aside, set_work_aside
from mers_ray.jobs.status import Earlier, Status, changed_parts
from mers_ray.store.files import read_tensors, write_tensors
from mers_ray.store.folder import Store, episode_key
from mers_ray.store.records import RunRecord


@dataclass(frozen=True)
class Acceptance:
    """The parts whose changes the user vouches for."""

    names: Collection[str] = ()  # of parts, such as `selector`, or of components, such as `my_selector`
    all_but_fixes: bool = False  # a bug fix is known to change numbers, so the user has to accept it by name

    def __bool__(self) -> bool:
        return bool(self.names) or self.all_but_fixes

    def covers(self, job: Job, parts: Iterable[str]) -> bool:
        named = {*self.names, *(key for key, component in job.components.items() if component.name in self.names)}
        return all(part in named or (self.all_but_fixes and part not in FIXES) for part in parts)


def adopt(store: Store, status: Status, acceptance: Acceptance) -> dict[Job, Earlier]:
    """Adopt the earlier results whose changes the user accepts, and return the one that each job has taken over."""
    adopted = {}
    for job, earlier in status.outdated.items():
        own = store.record(job.run_id)
        is_ahead = own is not None and len(own.episodes) >= len(earlier.record.episodes)
        if is_ahead or not acceptance.covers(job, earlier.changed):
            continue
        _copy_shared_work(store, job, earlier)
        if earlier.record.finished:
            store.adopt(job.run_id, earlier.record.run_id, job.code)
            adopted[job] = earlier
        elif _copy_checkpoint(store, job, earlier):
            adopted[job] = earlier
    return adopted


def adopted_parts(store: Store, job: Job, stored_id: str) -> list[str]:
    """If an earlier result stands in for this job, return the parts that have changed since it was computed."""
    record = store.record(stored_id) if stored_id != job.run_id else None
    return list(changed_parts(job, record)) if record else []


def unadopt(store: Store, jobs: Collection[Job]) -> list[Job]:
    """Undo these jobs' adoptions, and return the jobs that had one. The earlier results can be adopted again."""
    undone = []
    for job in jobs:
        record, is_linked = store.record(job.run_id), store.stored_id(job.run_id) != job.run_id
        if record and record.adopted:
            set_run_aside(store, job)
        store.unadopt(job.run_id)
        if is_linked or (record and record.adopted):
            undone.append(job)
    for key in {work.key for job in jobs for work in job.shared_work.values()}:
        stored = read_tensors(store.shared_file(key)) or read_tensors(store.snapshot_file(key)) or {}
        if stored.get("adopted"):
            set_work_aside(store, key)
    return undone


def _copy_shared_work(store: Store, job: Job, earlier: Earlier) -> None:
    """Copy the earlier run's shared work to the new keys for other runs. The old keys still stand for the old code."""
    record, changed = earlier.record, changed_parts(job, earlier.record)
    for name, work in job.shared_work.items():
        if record.shared is None:
            old_key = key_in_0_2(job, work, record.code, record.run_id)
        else:
            old_key = record.shared.get(name, "")
        if old_key and not store.has_shared(work.key):
            # Where classes recur, an embedding depends on the whole run.
            parts = [part for part in changed if part in work.code] or list(changed)
            _copy_work(store, old_key, work.key, parts)


def _copy_work(store: Store, old_key: str, new_key: str, parts: list[str]) -> None:
    for file_of in store.shared_file, store.snapshot_file:
        if not file_of(new_key).exists() and (content := read_tensors(file_of(old_key))):
            write_tensors(file_of(new_key), content | {"adopted": sorted({*content.get("adopted", []), *parts})})


def _copy_checkpoint(store: Store, job: Job, earlier: Earlier) -> bool:
    """Copy an unfinished run to its new id, so that nothing from the present code is stored under the earlier id."""
    if not (checkpoint := store.checkpoint(earlier.record.run_id)):
        return False
    then, state = checkpoint
    set_run_aside(store, job)
    with store.lock(job.run_id):
        left_out = shutil.ignore_patterns(
            "run.json", "failure.json", "progress.json", "adopted.json", "checkpoint.pt", ".*"
        )
        shutil.copytree(store.run_folder(then.run_id), store.run_folder(job.run_id), ignore=left_out)
        store.save_episode(_as_todays(then, job, earlier.changed), state)
        episode = len(then.episodes)
        _copy_work(store, episode_key(then.run_id, episode), episode_key(job.run_id, episode), list(earlier.changed))
    return True


def _as_todays(record: RunRecord, job: Job, changed: Iterable[str]) -> RunRecord:
    today = {"run_id": job.run_id, "settings": job.config.settings, "code": job.code}
    shared = {name: work.key for name, work in job.shared_work.items()}
    return record.model_copy(update={**today, "shared": shared, "adopted": sorted({*record.adopted, *changed})})
