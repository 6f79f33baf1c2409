"""One Tune trainable for each run, and one step for each episode."""

import gc
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.exceptions import RayError

from mers_ray.cluster.selector_actor import rank_remotely
from mers_ray.common.errors import is_disk_full
from mers_ray.common.hardware import set_up_torch
from mers_ray.plan.attempt import Attempt, record_failure
from mers_ray.plan.jobs import Ticket
from mers_ray.plan.resources import Resources
from mers_ray.results.metrics import average_accuracies
from mers_ray.store.folder import Store

# These may pass, or may have spoilt the process, so Tune tries the run again in a new one.
WORTH_A_RETRY = (RayError, torch.OutOfMemoryError, torch.AcceleratorError)


class RunTrainable(tune.Trainable):
    """Tune keeps no checkpoints: a trainable resumes from the store, whoever began the run."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], tickets: Sequence[Ticket], out: Path, resources: Resources, actor: Any
    ) -> None:
        self._tickets, self._store, self._resources, self._actor = tickets, Store(out), resources, actor
        self._attempt: Attempt | None = None

    def step(self) -> dict[str, Any]:
        ticket = self._tickets[self.config["index"]]
        try:
            self._attempt = self._attempt or self._begin(ticket)
            finished = self._attempt.step()
        except Exception as error:
            self.cleanup()
            if isinstance(error, WORTH_A_RETRY):
                raise
            if is_disk_full(error):
                return {"done": True, "disk_full": True}
            record_failure(self._store, ticket.run_id, error)
            return {"done": True}
        matrix = [episode.accuracy for episode in self._attempt.run.record.episodes]
        if finished:
            self.cleanup()
        return {"episode": len(matrix), "aa": average_accuracies(matrix)[-1], "done": finished}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        gc.collect()  # the last run's tensors are held in reference cycles
        return True

    def cleanup(self) -> None:
        if self._attempt:
            self._attempt.close()
        self._attempt = None

    def _begin(self, ticket: Ticket) -> Attempt:
        job = ticket.job()
        use_gpu = self._resources.gpus > 0 and torch.cuda.is_available()
        device = set_up_torch(self._resources.cpus, use_gpu, job.config.train.deterministic)
        selector = job.config.selector
        return Attempt(job, self._store, device, partial(rank_remotely, self._actor, selector) if selector else None)
