"""The layout of an output folder's store, and the locks that keep work from being done twice."""

import hashlib
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from mers_ray.common.errors import InputError
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.store.files import atomic_write, digest, read_json, read_tensors, write_json, write_tensors
from mers_ray.store.pictures import exemplar_sheet, projection
from mers_ray.store.records import LossCurve, RunRecord, SearchRecord

REPLACED = "replaced"


class Store:
    def __init__(self, out: Path) -> None:
        self.root = out.resolve() / "store"
        if not (nearest := next(path for path in (self.root, *self.root.parents) if path.exists())).is_dir():
            raise InputError(f"--out: cannot write to {out}, since {nearest} is a file. Choose another folder.")

    def lock(self, key: str) -> BaseFileLock:
        """Return an operating-system lock, which is released when the process that holds it dies."""
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / key, thread_local=False)

    def run_ids(self) -> list[str]:
        return sorted(path.name for path in (self.root / "runs").glob("*-*"))

    def record(self, run_id: str) -> RunRecord | None:
        content = read_json(self._file(run_id, "run.json"))
        return RunRecord(**content) if content else None

    def save_record(self, record: RunRecord) -> None:
        write_json(self._file(record.run_id, "run.json"), record.model_dump(mode="json"))

    def checkpoint(self, run_id: str) -> tuple[RunRecord, dict[str, Any]] | None:
        content = read_tensors(self._file(run_id, "checkpoint.pt"))
        return (RunRecord.model_validate_json(content["record"]), content["state"]) if content else None

    def save_episode(self, record: RunRecord, state: dict[str, Any] | None) -> None:
        """The checkpoint holds its own copy of the record, so a kill between the writes loses nothing."""
        checkpoint = self._file(record.run_id, "checkpoint.pt")
        if state and not record.finished:
            write_tensors(checkpoint, {"record": record.model_dump_json(), "state": state})
        self.save_record(record)
        self.snapshot_file(episode_key(record.run_id, len(record.episodes) - 1)).unlink(missing_ok=True)
        if record.finished:
            checkpoint.unlink(missing_ok=True)
            self.clear_progress(record.run_id)

    def save_projections(self, run_id: str, episode: int, embeddings: dict[str, np.ndarray]) -> None:
        if embeddings:
            points = {name: projection(vectors) for name, vectors in embeddings.items()}
            write_tensors(self._file(run_id, f"projection{episode + 1}.pt"), {"points": points})

    def projections(self, run_id: str, episode: int) -> dict[str, np.ndarray]:
        """For each embedding, a 2-D point for each of the episode's training images, class by class."""
        content = read_tensors(self._file(run_id, f"projection{episode + 1}.pt")) or {"points": {}}
        return {name: points.numpy() for name, points in content["points"].items()}

    def save_predictions(self, run_id: str, episode: int, columns: dict[str, np.ndarray]) -> None:
        with atomic_write(self.predictions_file(run_id, episode)) as file:
            np.savez_compressed(file, allow_pickle=False, **columns)

    def save_plugins(self, files: dict[str, bytes]) -> Path:
        """Save these files in a folder that is named by a hash of their content, and return that folder."""
        folder = self.root / "plugins" / digest({name: hashlib.sha256(one).hexdigest() for name, one in files.items()})
        for name, content in files.items():
            if not (folder / name).exists():
                with atomic_write(folder / name) as file:
                    file.write(content)
        return folder

    def save_sheet(
        self, run_id: str, exemplars: Sequence[np.ndarray], read: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        with atomic_write(self.sheet(run_id)) as file:
            file.write(exemplar_sheet(exemplars, read))

    def sheet(self, run_id: str) -> Path:
        return self._file(run_id, "exemplars.png")

    def failure(self, run_id: str) -> str | None:
        content = read_json(self._file(run_id, "failure.json"))
        return content["reason"] if content else None

    def has_diverged(self, run_id: str) -> bool:
        return bool((read_json(self._file(run_id, "failure.json")) or {}).get("diverged"))

    def save_failure(self, run_id: str, reason: str, traceback: str, diverged: bool) -> None:
        write_json(self._file(run_id, "failure.json"), {"reason": reason, "traceback": traceback, "diverged": diverged})

    def clear_failure(self, run_id: str) -> None:
        self._file(run_id, "failure.json").unlink(missing_ok=True)

    def stored_id(self, run_id: str) -> str:
        """Return the id under which the run's result is stored: that of an adopted earlier result, or its own."""
        content = self.adoption(run_id)
        return content["run_id"] if content else run_id

    def adoption(self, run_id: str) -> dict[str, Any] | None:
        return read_json(self._file(run_id, "adopted.json"))

    def adopt(self, run_id: str, earlier_id: str, code: dict[str, str]) -> None:
        """Let an earlier result stand in for a run. `code` has the present parts, for which it is accepted."""
        write_json(self._file(run_id, "adopted.json"), {"run_id": earlier_id, "code": code, "time": time.time()})

    def unadopt(self, run_id: str) -> None:
        self._file(run_id, "adopted.json").unlink(missing_ok=True)

    def set_aside(self, path: Path) -> None:
        """Move a run's folder, a shared artifact or a search to `replaced/`, where nothing uses it."""
        if path.exists():
            (self.root / REPLACED).mkdir(exist_ok=True)
            places = (self.root / REPLACED / f"{path.stem}.{number}{path.suffix}" for number in count(1))
            path.rename(next(place for place in places if not place.exists()))

    def search_keys(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob("searches/*.json"))

    def search(self, key: str) -> SearchRecord | None:
        content = read_json(self.search_file(key))
        return SearchRecord(**content) if content else None

    def save_search(self, record: SearchRecord) -> None:
        write_json(self.search_file(record.key), record.model_dump(mode="json"))

    def checkpointer(self, run_id: str, key: str) -> Checkpointer:
        return Checkpointer(key, self.snapshot_file(key), self._file(run_id, "progress.json"), self.curve_file(key))

    def curve(self, key: str) -> LossCurve | None:
        content = read_json(self.curve_file(key))
        return LossCurve(**content) if content else None

    def progress(self, run_id: str) -> dict[str, Any] | None:
        return read_json(self._file(run_id, "progress.json"))

    def clear_progress(self, run_id: str) -> None:
        self._file(run_id, "progress.json").unlink(missing_ok=True)

    def has_shared(self, key: str) -> bool:
        return self.shared_file(key).exists()

    def shared(self, key: str, make: Callable[[], dict[str, Any]], wait: bool = True) -> dict[str, Any]:
        """Return an artifact that several runs use. The first run to ask for it makes it.

        The others wait or, with `wait=False`, get `filelock.Timeout`.
        """
        if artifact := read_tensors(self.shared_file(key)):
            return artifact
        with self.lock(key).acquire(blocking=wait):
            if not (artifact := read_tensors(self.shared_file(key))):
                artifact = make()
                write_tensors(self.shared_file(key), artifact)
                self.snapshot_file(key).unlink(missing_ok=True)
        return artifact

    def is_locked(self, key: str) -> bool:
        try:
            with self.lock(key).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def search_file(self, key: str) -> Path:
        return self.root / "searches" / f"{key}.json"

    def shared_file(self, key: str) -> Path:
        return self.root / "shared" / f"{key}.pt"

    def curve_file(self, key: str) -> Path:
        """The loss curve of a run's own episode is in the run's folder. That of shared work is in `losses/`."""
        run_id, is_own, episode = key.rpartition("-episode")
        return self._file(run_id, f"losses{episode}.json") if is_own else self.root / "losses" / f"{key}.json"

    def predictions_file(self, run_id: str, episode: int) -> Path:
        return self._file(run_id, f"predictions{episode + 1}.npz")

    def weights_file(self, run_id: str) -> Path:
        return self._file(run_id, "weights.pt")

    def folder_of_plugin(self, saved: str) -> Path:
        """Return the folder that `save_plugins` made, given the path of one of its files within the store."""
        return self.root.joinpath(*Path(saved).parts[:2])

    def config_file(self, run_id: str) -> Path:
        """Return the path of a sweep file that describes this run alone."""
        return self._file(run_id, "config.json")

    def snapshot_file(self, key: str) -> Path:
        return self.root / "snapshots" / f"{key}.pt"

    def _file(self, run_id: str, name: str) -> Path:
        return self.run_folder(run_id) / name


def episode_key(run_id: str, episode: int) -> str:
    """The key of an episode that a run trains by itself."""
    return f"{run_id}-episode{episode + 1}"
