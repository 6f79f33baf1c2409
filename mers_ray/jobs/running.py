"""Opening a job's run under its lock, and recording a failure."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mers_ray.common.errors import is_disk_full, one_line
from mers_ray.identity.files import require_unchanged
from mers_ray.jobs.job import Job
from mers_ray.jobs.migration import migrate
from mers_ray.learner.run import Run
from mers_ray.learner.selection import Rank
from mers_ray.store.folder import Store
from mers_ray.store.run_store import RunStore
from mers_ray.training.state import DivergedError


@contextmanager
def open_run(job: Job, store: Store, device: torch.device, rank: Rank | None = None) -> Iterator[Run]:
    with store.lock(job.run_id):  # another sweep on this folder may have the same run
        store.clear_failure(job.run_id)
        migrate(store, [job])
        run_store = RunStore(store, job.new_record(device), check=lambda: require_unchanged(job.parts.files))
        yield Run(job.config, job.scenario, run_store, device, rank)


def record_failure(store: Store, run_id: str, error: BaseException) -> None:
    if is_disk_full(error):  # no fault of the run's, and the next would meet it too
        raise error
    trace = "".join(traceback.format_exception(error))
    store.save_failure(run_id, one_line(error), trace, diverged=isinstance(error, DivergedError))
