"""Running a sweep's unfinished jobs on Ray Tune."""

import errno
import logging
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import tune

from mers_ray.cluster.selector_actor import GPU_SHARE, start_selector_actor
from mers_ray.cluster.trainable import RunTrainable
from mers_ray.common.errors import is_disk_full
from mers_ray.plan.attempt import record_failure
from mers_ray.plan.jobs import Ticket
from mers_ray.plan.resources import Resources
from mers_ray.store.folder import Store

RETRIES_AFTER_A_CRASH = 3


class _Events(tune.Callback):
    def __init__(
        self,
        tickets: Sequence[Ticket],
        store: Store,
        on_start: Callable[[str], None],
        on_end: Callable[[str], None],
    ) -> None:
        self._tickets, self._store, self._on_start, self._on_end = tickets, store, on_start, on_end

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore that never comes, and these reach the terminal."""
        return {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._on_start(self._tickets[trial.config["index"]].run_id)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.last_result.get("disk_full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._on_end(self._tickets[trial.config["index"]].run_id)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        run_id = self._tickets[trial.config["index"]].run_id
        error = trial.get_error() or RuntimeError("its process died")
        record_failure(self._store, run_id, getattr(error, "cause", None) or error)
        self._on_end(run_id)


def run_on_tune(
    tickets: Sequence[Ticket],
    out: Path,
    resources: Resources,
    at_once: int | None,
    on_start: Callable[[str], None],
    on_end: Callable[[str], None],
) -> None:
    """Returns once every run has finished or failed; the store says which.

    It is a fresh Tuner each time, because `Tuner.restore` ignores added runs and skips failed ones.
    """
    actor = start_selector_actor(tickets[0].plugins, resources)
    # Trials leave room for the actor, or a whole-GPU trial would wait for ever. Ray counts in steps of 1e-4.
    gpus = math.floor(resources.gpus * (1 - GPU_SHARE) * 1e4 + 1e-6) / 1e4
    trainable = tune.with_parameters(RunTrainable, tickets=tickets, out=out.resolve(), resources=resources, actor=actor)
    # It would warn, for each trial, of the log files that `start` has turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    try:
        with tempfile.TemporaryDirectory(prefix="mers-ray-tune-", ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": resources.cpus, "gpu": gpus}),
                param_space={"index": tune.grid_search(list(range(len(tickets))))},
                tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[_Events(tickets, Store(out), on_start, on_end)],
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
