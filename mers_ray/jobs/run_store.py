"""The store as one run uses it. Nothing is saved once the run's files have changed, and what is saved says where."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from mers_ray.identity.files import require_unchanged
from mers_ray.jobs.job import Job, environment
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord

Environment = dict[str, str]


class RunStore(Store):
    def __init__(self, out: Path, job: Job, device: torch.device) -> None:
        super().__init__(out)
        self._job, self._here = job, environment(device)
        self._stages: dict[str, Checkpointer] = {}
        self._used: list[dict[str, Any]] = []  # the stamps of the shared work that the run has used

    def stage(self, run_id: str, key: str) -> Checkpointer:
        self._stages[key] = stage = super().stage(run_id, key)
        stage.stamp = lambda: self._stamp(stage)
        return stage

    def shared(self, key: str, make: Callable[[], dict[str, Any]], wait: bool = True) -> dict[str, Any]:
        def make_and_stamp() -> dict[str, Any]:
            return make() | self._stamp(self._stages[key])

        artifact = super().shared(key, make_and_stamp, wait)
        self._used.append(_stamp_of(artifact))
        return artifact

    def save_episode(self, record: RunRecord, state: dict[str, Any]) -> None:
        stamps = [
            self._stamp(Checkpointer()),
            *self._used,
            *(_stamp_of(stage.resumed) for stage in self._stages.values()),
        ]
        environments = [one for stamp in stamps for one in stamp["environments"]]
        record.other_environments = _distinct([record.environment, *record.other_environments, *environments])[1:]
        record.adopted = sorted({*record.adopted, *(part for stamp in stamps for part in stamp["adopted"])})
        super().save_episode(record, state)

    def _stamp(self, stage: Checkpointer) -> dict[str, Any]:
        """Where the stage's work was done, before and after any resume, and whether it began under other code."""
        require_unchanged(self._job.parts.files)
        before = _stamp_of(stage.resumed)
        return {"environments": _distinct([*before["environments"], self._here]), "adopted": before["adopted"]}


def _stamp_of(stored: dict[str, Any]) -> dict[str, Any]:
    """Files of formats 1 and 2 have none."""
    return {key: stored.get(key, []) for key in ("environments", "adopted")}


def _distinct(environments: Iterable[Environment]) -> list[Environment]:
    return list({repr(sorted(one.items())): one for one in environments}.values())
