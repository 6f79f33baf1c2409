"""A long computation reports its progress here, and saves the snapshots that it can resume from."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mers_ray.store.files import read_tensors, write_json, write_tensors

PROGRESS_SECONDS = 0.5
SNAPSHOT_SECONDS = 180.0


class Checkpointer:
    """Without paths it only keeps time, for use outside a run."""

    def __init__(self, key: str = "", snapshot: Path | None = None, progress: Path | None = None) -> None:
        self.key, self._snapshot, self._progress = key, snapshot, progress
        self._started = self._saved = time.monotonic()
        self.notes: list[str] = []  # for the user
        self.stamp: Callable[[], dict[str, Any]] = dict  # what else goes into a snapshot
        self.resumed: dict[str, Any] = {}  # the stamp of the snapshot that it resumed from
        self._reported = 0.0
        self._earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Time spent, with that before the snapshot that it resumed from."""
        return self._earlier_seconds + time.monotonic() - self._started

    def report(self, fraction: float) -> None:
        if self._progress and (time.monotonic() - self._reported >= PROGRESS_SECONDS or fraction == 1):
            self._reported = time.monotonic()
            content = {"stage": self.key, "fraction": fraction, "seconds": self.seconds, "notes": self.notes}
            write_json(self._progress, content, durable=False)

    def resume(self) -> dict[str, Any] | None:
        state = read_tensors(self._snapshot) if self._snapshot else None
        if state:
            self._earlier_seconds = state["seconds"]
            self.resumed = {key: state[key] for key in self.stamp() if key in state}
        return state

    def save_if_due(self, make_snapshot: Callable[[], dict[str, Any] | None]) -> None:
        if time.monotonic() - self._saved >= SNAPSHOT_SECONDS:
            self.save(make_snapshot)

    def save(self, make_snapshot: Callable[[], dict[str, Any] | None]) -> bool:
        """Returns whether there was a snapshot to save, and a place for it."""
        if not self._snapshot or not (snapshot := make_snapshot()):
            return False
        write_tensors(self._snapshot, {**snapshot, **self.stamp(), "seconds": self.seconds})
        self._saved = time.monotonic()
        return True
