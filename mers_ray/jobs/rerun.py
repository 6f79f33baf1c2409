"""Setting stored work aside, so that it is computed again. It moves to `store/replaced/`, and is not deleted."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import filelock

from mers_ray.common.errors import InputError
from mers_ray.jobs.job import Job
from mers_ray.store.folder import Store, episode_key


def rerun(store: Store, jobs: Collection[Job], keep_shared: bool) -> None:
    for job in jobs:
        set_run_aside(store, job)
    if not keep_shared:
        for key in {work.key for job in jobs for work in job.shared_work.values()}:
            set_work_aside(store, key)


def set_run_aside(store: Store, job: Job) -> None:
    with _not_in_use(store, job.run_id):
        for episode in range(job.scenario.episodes):
            store.set_aside(store.snapshot_file(episode_key(job.run_id, episode)))
        store.set_aside(store.run_folder(job.run_id))


def set_work_aside(store: Store, key: str) -> None:
    with _not_in_use(store, key):
        store.set_aside(store.snapshot_file(key))
        store.set_aside(store.shared_file(key))
        store.set_aside(store.curve_file(key))


@contextmanager
def _not_in_use(store: Store, key: str) -> Iterator[None]:
    try:
        with store.lock(key).acquire(blocking=False):
            yield
    except filelock.Timeout:
        raise InputError(f"another command is computing {key} in {store.root.parent}. Let it end first.") from None
