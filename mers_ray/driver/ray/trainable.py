"""One Tune trainable for each run, and one step for each episode."""

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.exceptions import RayError

from mers_ray.common.errors import is_disk_full
from mers_ray.common.hardware import set_up_torch
from mers_ray.config.resources import Resources
from mers_ray.driver.ray.selector_actor import rank_remotely
from mers_ray.jobs.making import JobSpec
from mers_ray.jobs.running import open_run, record_failure
from mers_ray.learner.run import Run
from mers_ray.results.metrics import search_scores
from mers_ray.store.folder import Store

# These may pass, or may have spoilt the process, so Tune tries the run again in a new one.
WORTH_A_RETRY = (RayError, torch.OutOfMemoryError, torch.AcceleratorError)


class RunTrainable(tune.Trainable):
    """Tune keeps no checkpoints: a trainable resumes from the store, whoever began the run."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], specs: Sequence[JobSpec], out: Path, resources: Resources, actor: Any
    ) -> None:
        self._specs, self._store, self._resources, self._actor = specs, Store(out), resources, actor
        self._run: Run | None = None
        self._holding = ExitStack()  # the run's lock

    def step(self) -> dict[str, Any]:
        """Episodes that the store has are reported too, so that a scheduler judges every trial alike."""
        spec, episode = self.config.get("spec") or self._specs[self.config["index"]], self.iteration + 1
        try:
            self._run = self._run or self._begin(spec)
            record = self._run.record
            if len(record.episodes) < episode:
                self._run.run_episode()
        except Exception as error:
            self.cleanup()
            if isinstance(error, WORTH_A_RETRY):
                raise
            if not is_disk_full(error):
                record_failure(self._store, spec.run_id, error)
            return {"episode": episode - 1, "done": True, "disk_full": is_disk_full(error)}
        scores = search_scores(record.episodes[:episode], self.config.get("metric", "faa"))
        if done := record.finished and episode == len(record.episodes):
            self.cleanup()
        return {"episode": episode, "score": scores[-1], "done": done}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        gc.collect()  # the last run's tensors are held in reference cycles
        return True

    def cleanup(self) -> None:
        self._holding.close()
        self._run = None

    def _begin(self, spec: JobSpec) -> Run:
        job = spec.job()
        use_gpu = self._resources.gpus > 0 and torch.cuda.is_available()
        device = set_up_torch(self._resources.cpus, use_gpu, job.config.train.deterministic)
        selector = job.config.selector
        rank = partial(rank_remotely, self._actor, selector) if selector else None
        return self._holding.enter_context(open_run(job, self._store, device, rank))
