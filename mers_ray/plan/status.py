"""What the store already holds of a sweep's jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mers_ray.common.errors import InputError
from mers_ray.common.hardware import Hardware
from mers_ray.learner.job import Job
from mers_ray.plan.jobs import make_jobs, runs_with_data
from mers_ray.plan.planner import Plan, make_plan
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord


@dataclass(frozen=True)
class Status:
    finished: dict[Job, RunRecord]
    unfinished: list[Job]
    outdated: dict[Job, RunRecord]  # unfinished, but with a result from other code

    def reasons(self) -> Counter[str]:
        """For the outdated jobs, the parts whose code has changed."""
        return Counter(" and ".join(_changed_parts(job, record)) for job, record in self.outdated.items())


def finished_record(store: Store, job: Job) -> RunRecord | None:
    record = store.record(store.stored_id(job.run_id))
    return record if record and record.finished else None


def read_status(store: Store, jobs: Iterable[Job]) -> Status:
    versions = defaultdict(list)
    for run_id in store.run_ids():
        versions[run_id.partition("-")[0]].append(run_id)
    status = Status({}, [], {})
    for job in jobs:
        if record := finished_record(store, job):
            status.finished[job] = record
            continue
        status.unfinished.append(job)
        earlier = [store.record(run_id) for run_id in versions[job.run_id.partition("-")[0]]]
        if usable := [record for record in earlier if record and record.finished and _same_settings(job, record)]:
            status.outdated[job] = max(usable, key=lambda record: record.episodes[-1].finished_at)
    return status


def with_begun_siblings(plan: Plan, machines: Sequence[Hardware], jobs: list[Job], store: Store) -> list[Job]:
    """Pinning an axis narrows what runs, but takes none of the file's other runs that have begun out of the sweep."""
    wider = plan.sweep.without_pins()
    if len(wider.overrides) == len(plan.sweep.overrides) or not store.run_ids():
        return jobs
    try:
        whole = make_plan(wider, machines)
        siblings = make_jobs(whole, runs_with_data(whole))
    except InputError:  # the file may not work without its pins
        return jobs
    own = {job.run_id: job for job in jobs}
    kept = {job.run_id: job for job in siblings if job.run_id in own or store.record(store.stored_id(job.run_id))}
    return list((kept | own).values())


def adopt(store: Store, status: Status) -> None:
    for job, record in status.outdated.items():
        store.adopt(job.run_id, record.run_id)


def _same_settings(job: Job, record: RunRecord) -> bool:
    """An id leaves out defaults, and those may have changed with the code."""
    settings = job.config.settings
    return all(settings.get(key, value) == value or key.startswith("data.") for key, value in record.settings.items())


def _changed_parts(job: Job, record: RunRecord) -> list[str]:
    names = {key: part.name for key, part in job.config.components.items()}
    changed = [key for key, code in job.code.items() if record.code.get(key) != code]
    return [f"the {key.partition('.')[0].removesuffix('s')} {names.get(key, '')}".strip() for key in changed]
