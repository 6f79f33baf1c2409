"""What `--clean` deletes: leftovers that nothing can use, and the work that the user has dropped by name.

It never deletes a finished run's files.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mers_ray.results.run_list import FILE, earlier_forms, read_run_list
from mers_ray.store.folder import REPLACED, Store

ABANDONED_SECONDS = 3600  # a temporary file this old is no longer being written


@dataclass
class Claim:
    """Some runs and the shared work that they use: the runs of one form of a sweep, or one run that is in no sweep."""

    run_ids: set[str]
    shared: set[str] = field(default_factory=set)


class Cleaner:
    def __init__(self, out: Path) -> None:
        self._store = store = Store(out)
        self._records = {run_id: record for run_id in store.run_ids() if (record := store.record(run_id))}
        sweeps = [path.parent for path in sorted(out.glob(f"*/{FILE}"))]
        forms = [form for sweep in sweeps for form in (sweep, *earlier_forms(sweep))]
        self.forms = {form.resolve(): self._claim_of(form) for form in forms}
        in_forms = {run_id for claim in self.forms.values() for run_id in claim.run_ids}
        self.lone_runs = {
            run_id: Claim({run_id}, self._shared_by([run_id])) for run_id in self._records if run_id not in in_forms
        }

    def leftovers(self) -> Iterator[Path]:
        """Yield the files that were left behind when a process was killed between two writes."""
        store = self._store
        for run_id, record in self._records.items():
            if record.finished:
                yield from store.run_folder(run_id).glob("checkpoint.pt")
        for path in store.root.glob("snapshots/*.pt"):
            run_id, _, episode = path.stem.rpartition("-episode")
            is_past = run_id in self._records and int(episode) <= len(self._records[run_id].episodes)
            if is_past or store.has_shared(path.stem):
                yield path
        for path in store.root.rglob(".*.tmp"):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                yield path

    def files_of(self, dropped: Collection[Claim]) -> Iterator[Path]:
        """Yield the files of the unfinished runs and shared work that only the dropped claims use."""
        kept = [claim for claim in self._claims if all(claim is not one for one in dropped)]
        kept_runs = {run_id for claim in kept for run_id in claim.run_ids}
        run_ids = {run_id for claim in dropped for run_id in claim.run_ids} - kept_runs
        unfinished = {run_id for run_id in run_ids & self._records.keys() if not self._records[run_id].finished}
        running = {run_id for run_id in unfinished if self._store.is_locked(run_id)}
        for run_id in sorted(unfinished - running):
            yield from (path for path in self._store.run_folder(run_id).glob("[!.]*") if path.name != "adopted.json")
            yield from self._store.root.glob(f"snapshots/{run_id}-episode*.pt")
        kept_shared = {key for claim in kept for key in claim.shared} | self._shared_by(running)
        yield from self._shared_files({key for claim in dropped for key in claim.shared} - kept_shared)

    def unclaimed(self) -> Iterator[Path]:
        """Yield the shared work that no form or run names. A run that release 0.2.0 stored may still use it."""
        stored = {path.stem for folder in ("shared", "snapshots") for path in self._store.root.glob(f"{folder}/*.pt")}
        claimed = {key for claim in self._claims for key in claim.shared}
        yield from self._shared_files({key for key in stored - claimed if "-episode" not in key})
        yield from self._store.root.glob(f"{REPLACED}/*.pt")

    @property
    def _claims(self) -> list[Claim]:
        return [*self.forms.values(), *self.lone_runs.values()]

    def _claim_of(self, form: Path) -> Claim:
        run_list = read_run_list(form)
        trials = {trial.run_id for search in run_list.searches(self._store) for trial in search.trials}
        run_ids = {*run_list.runs, *trials}
        return Claim(run_ids, {*run_list.shared, *self._shared_by(run_ids)})

    def _shared_by(self, run_ids: Iterable[str]) -> set[str]:
        records = [self._records[run_id] for run_id in run_ids if run_id in self._records]
        return {key for record in records for key in (record.shared or {}).values()}

    def _shared_files(self, keys: Iterable[str]) -> Iterator[Path]:
        for key in sorted(keys):
            files = [path for path in (self._store.shared_file(key), self._store.snapshot_file(key)) if path.exists()]
            if files and not self._store.is_locked(key):
                yield from files
