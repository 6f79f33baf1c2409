"""Running trials on Ray Tune."""

import errno
import logging
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from mers_ray.common.errors import is_disk_full
from mers_ray.config.planner import Plan
from mers_ray.driver.ray.selector_actor import GPU_SHARE, start_selector_actor
from mers_ray.driver.ray.trainable import RunTrainable
from mers_ray.jobs.making import JobSpec
from mers_ray.jobs.running import record_failure
from mers_ray.store.folder import Store

RETRIES_AFTER_A_CRASH = 3


@dataclass(frozen=True)
class Listeners:
    """Each is called with Tune's id of the trial, and the run's id."""

    started: Callable[[str, str], None]
    ended: Callable[[str, str], None]


class _Events(tune.Callback):
    def __init__(self, specs: Sequence[JobSpec], store: Store, listeners: Listeners) -> None:
        self._specs, self._store, self._listeners = specs, store, listeners
        self._ended: list[tuple[Any, bool]] = []

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore that never comes, and these reach the terminal."""
        return {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._listeners.started(trial.trial_id, self._run_id(trial))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._ended.append((trial, False))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._ended.append((trial, True))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """Here an error ends the experiment. In the two above, Tune would take it for the trial's."""
        while self._ended:
            trial, has_crashed = self._ended.pop(0)
            if trial.last_result.get("disk_full"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if has_crashed:
                error = trial.get_error() or RuntimeError("its process ended. The sweep's log may say why.")
                record_failure(self._store, self._run_id(trial), getattr(error, "cause", None) or error)
            self._listeners.ended(trial.trial_id, self._run_id(trial))

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        self.on_step_end(0, trials)

    def _run_id(self, trial: Any) -> str:
        return (trial.config.get("spec") or self._specs[trial.config["index"]]).run_id


def run_on_tune(
    plan: Plan, out: Path, at_once: int | None, listeners: Listeners, specs: Sequence[JobSpec] = (), **search: Any
) -> None:
    """Run `specs`, or what a `search_alg` suggests. Returns once all have ended; the store says how.

    It is a fresh Tuner each time, because `Tuner.restore` ignores added runs and skips failed ones.
    """
    resources = plan.resources
    actor = start_selector_actor(plan.sweep.plugins, resources)
    # Trials leave room for the actor, or a whole-GPU trial would wait for ever. Ray counts in steps of 1e-4.
    gpus = math.floor(resources.gpus * (1 - GPU_SHARE) * 1e4 + 1e-6) / 1e4
    trainable = tune.with_parameters(RunTrainable, specs=specs, out=out.resolve(), resources=resources, actor=actor)
    # It would warn, for each trial, of the log files that `start` has turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    try:
        with tempfile.TemporaryDirectory(prefix="mers-ray-tune-", ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": resources.cpus, "gpu": gpus}),
                param_space={"index": tune.grid_search(list(range(len(specs))))} if specs else {},
                tune_config=tune.TuneConfig(
                    reuse_actors=True,
                    max_concurrent_trials=at_once,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    **search,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[_Events(specs, Store(out), listeners)],
                    failure_config=tune.FailureConfig(max_failures=RETRIES_AFTER_A_CRASH),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
    except tune.TuneError as error:
        cause: BaseException | None = error
        while cause and not is_disk_full(cause):  # Tune wraps what a callback raises
            cause = cause.__cause__ or cause.__context__
        raise cause or error from None
    finally:
        ray.kill(actor)
