"""Running trials on Ray Tune."""

import errno
import logging
import math
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.schedulers import TrialScheduler

from mers_ray.common.errors import is_disk_full
from mers_ray.config.planner import Plan
from mers_ray.driver.ray.queue import QueuedRun, RunQueue
from mers_ray.driver.ray.selector_pool import start_selector_pool
from mers_ray.driver.ray.trainable import RunTrainable
from mers_ray.jobs.running import record_failure
from mers_ray.store.folder import Store

GPU_STEPS = 10_000  # Ray counts a GPU in so many parts


@dataclass(frozen=True)
class Listeners:
    started: Callable[[str], None]  # with the run's id
    retried: Callable[[str, str], None]  # with the run's id, and why
    ended: Callable[[QueuedRun], None]


class _Events(tune.Callback):
    def __init__(self, queue: RunQueue, store: Store, listeners: Listeners) -> None:
        self._queue, self._store, self._listeners = queue, store, listeners
        self._ended: list[tuple[Any, bool]] = []

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks, but ours hold the terminal and are never restored. So save nothing."""
        return {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._listeners.started(trial.config["spec"].run_id)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._ended.append((trial, False))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._ended.append((trial, True))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """Handle the trials that have ended.

        An error that is raised here ends the experiment. In `on_trial_complete` or `on_trial_error`, Tune would treat
        it as an error of the trial.
        """
        while self._ended:
            trial, has_crashed = self._ended.pop(0)
            if trial.last_result.get("disk_full"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            run = self._queue.under_way[trial.config["number"]]
            run.episodes = max(run.episodes, trial.last_result.get("episode", 0))
            if has_crashed:
                error = _error_of(trial)
                if why := self._queue.try_again(run, error):
                    self._listeners.retried(run.spec.run_id, why)
                    continue
                record_failure(self._store, run.spec.run_id, error)
            self._queue.end(run)
            self._listeners.ended(run)

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        self.on_step_end(0, trials)


def _error_of(trial: Any) -> BaseException:
    """Read a trial's error from the file that Tune has just written. `get_error` needs a copy that is made later."""
    if trial.pickled_error_file:
        error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
        if isinstance(error, RayTaskError):
            return error.cause
    return RuntimeError("its process ended. The sweep's log may say why.")


def _request(cpus: int, config: dict[str, Any]) -> tune.PlacementGroupFactory:
    room = config["room"]
    gpus = math.floor(room.gpus * GPU_STEPS + 1e-6) / GPU_STEPS  # rounded down, so that the shares fit into one GPU
    return tune.PlacementGroupFactory([{"CPU": cpus, "GPU": gpus, "memory": room.memory}])


def run_on_tune(
    plan: Plan,
    out: Path,
    runs: Iterable[QueuedRun],
    slots: Sequence[float],
    listeners: Listeners,
    scheduler: TrialScheduler | None = None,
) -> None:
    """Run all the runs, and return once they have ended. The store then has their results and failures.

    Each call makes a fresh Tuner, because `Tuner.restore` ignores added runs and skips failed ones.
    """
    cpus, queue = plan.resources.cpus, RunQueue(runs, slots, plan.resources)
    pool = start_selector_pool(plan.sweep.plugins, cpus)
    trainable = tune.with_parameters(RunTrainable, out=out.resolve(), threads=cpus, pool=pool)
    # This logger would warn, for each trial, that the log files which `start` has turned off are missing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    try:
        with tempfile.TemporaryDirectory(prefix="mers-ray-tune-", ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                tune.with_resources(trainable, partial(_request, cpus)),
                tune_config=tune.TuneConfig(
                    reuse_actors=True,
                    max_concurrent_trials=len(slots),
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    search_alg=queue,
                    scheduler=scheduler,
                    num_samples=-1,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[_Events(queue, Store(out), listeners)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
    except tune.TuneError as error:
        cause: BaseException | None = error
        while cause and not is_disk_full(cause):  # Tune wraps what a callback raises
            cause = cause.__cause__ or cause.__context__
        raise cause or error from None
    finally:
        ray.kill(pool)  # and with it its actors
