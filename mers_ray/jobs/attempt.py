"""One go at finishing a job, under its lock. A failure is recorded in the store."""

import traceback
from collections.abc import Callable

import torch

from mers_ray.common.errors import is_disk_full, one_line
from mers_ray.jobs.job import Job
from mers_ray.jobs.migration import migrate
from mers_ray.jobs.run_store import RunStore
from mers_ray.learner.run import Run
from mers_ray.selectors.request import Request, Selection
from mers_ray.store.folder import Store
from mers_ray.training.fit import DivergedError


class Attempt:
    def __init__(
        self, job: Job, store: Store, device: torch.device, rank: Callable[[Request], Selection] | None = None
    ) -> None:
        self._lock = store.lock(job.run_id)
        self._lock.acquire()  # another sweep on this folder may have the same run
        try:
            store.clear_failure(job.run_id)
            migrate(store, [job])
            self.run = Run(job, RunStore(store.root.parent, job, device), device, rank)
        except BaseException:
            self.close()
            raise

    def step(self) -> bool:
        """Do the next episode, if there is one. Returns whether the run has finished."""
        if not self.run.record.finished:
            self.run.step()
        return self.run.record.finished

    def close(self) -> None:
        self._lock.release()


def record_failure(store: Store, run_id: str, error: BaseException) -> None:
    if is_disk_full(error):  # no fault of the run's, and the next would meet it too
        raise error
    trace = "".join(traceback.format_exception(error))
    store.save_failure(run_id, one_line(error), trace, diverged=isinstance(error, DivergedError))
