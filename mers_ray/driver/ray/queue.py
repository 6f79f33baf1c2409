"""Handing runs to Tune as slots come free, and handing out again those that crashed or ran out of memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray.tune.search import Searcher
from rich.filesize import decimal

from mers_ray.common.hardware import is_out_of_gpu_memory
from mers_ray.config.resources import Resources
from mers_ray.jobs.placement import Room, with_more_gpu, with_more_memory
from mers_ray.jobs.spec import JobSpec

RETRIES_AFTER_A_CRASH = 3


@dataclass
class QueuedRun:
    spec: JobSpec
    room: Room
    metric: str = "faa"  # the metric by which a search scores the run
    number: int = 0  # its place in the queue. Tune's own id changes with each try
    slot: float = 0.0
    crashes: int = 0
    episodes: int = 0  # how many episodes it has reported


class RunQueue(Searcher):
    """A searcher that gives Tune the config of each trial. It takes the next of `runs` only when a slot is free."""

    def __init__(self, runs: Iterable[QueuedRun], slots: Sequence[float], resources: Resources) -> None:
        super().__init__(metric="episode", mode="max")
        self._waiting, self._free_slots, self._resources = enumerate(runs), list(slots), resources
        self._to_retry: list[QueuedRun] = []
        self.under_way: dict[int, QueuedRun] = {}

    def suggest(self, trial_id: str) -> Any:
        if run := self._to_retry.pop(0) if self._to_retry else self._next_new_run():
            return {"number": run.number, "spec": run.spec, "room": run.room, "metric": run.metric}
        return None if self.under_way else Searcher.FINISHED  # a run under way may yet need another try

    def end(self, run: QueuedRun) -> None:
        del self.under_way[run.number]
        self._free_slots.append(run.slot)

    def try_again(self, run: QueuedRun, error: BaseException) -> str | None:
        """Queue a run again after its process ended. Return a message for the user, or None if the run is given up."""
        if is_out_of_gpu_memory(error):
            if run.room.gpus in (0, 1):
                return None
            run.room = with_more_gpu(run.room)
            sentence = f"It ran out of GPU memory, and goes on with {run.room.gpus:.2g} GPU."
        else:
            if run.crashes == RETRIES_AFTER_A_CRASH:
                return None
            run.crashes += 1
            # A process that is killed for using too much memory does not say so. So any crash gets more memory.
            run.room = with_more_memory(run.room, self._resources)
            sentence = f"Its process ended. It goes on in a new one, with {decimal(run.room.memory)} of memory."
        self._to_retry.append(run)
        return sentence

    def _next_new_run(self) -> QueuedRun | None:
        if not self._free_slots or not (found := next(self._waiting, None)):
            return None
        number, run = found
        run.number, run.slot = number, max(self._free_slots)
        run.room = replace(run.room, gpus=max(run.room.gpus, run.slot))
        self._free_slots.remove(run.slot)
        self.under_way[number] = run
        return run

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Do nothing. The tuner calls `end` instead, once the store has the run's outcome."""

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, since the store has all the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}
