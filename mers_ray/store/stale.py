"""Work in the store that nothing needs any more. A finished run's files are never part of it."""

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from mers_ray.store.folder import Store

ABANDONED_SECONDS = 3600  # a temporary file this old is not being written


def stale_files(store: Store, run_ids: Collection[str], shared: Collection[str]) -> Iterator[Path]:
    """`run_ids` and `shared` are what the folder's sweeps are made of."""
    finished = {run_id for run_id in store.run_ids() if (record := store.record(run_id)) and record.finished}
    needed = {run_id for run_id in store.run_ids() if run_id in run_ids or store.is_locked(run_id)} - finished
    for run_id in set(store.run_ids()) - needed:
        if run_id in finished:
            yield from (store.root / "runs" / run_id).glob("checkpoint.pt")  # left by a kill at the very end
        elif store.record(run_id):  # without one, it may be a result that is damaged or adopted
            yield from (p for p in (store.root / "runs" / run_id).glob("[!.]*") if p.name != "adopted.json")
    for path in store.root.glob("shared/*.pt"):
        if path.stem not in shared:
            yield path
    for path in store.root.glob("snapshots/*.pt"):
        is_awaited = path.stem in shared and not store.has_shared(path.stem)
        if not (is_awaited or store.is_locked(path.stem) or path.stem.rpartition("-")[0] in needed):
            yield path
    yield from (path for path in store.root.rglob(".*.tmp") if time.time() - path.stat().st_mtime > ABANDONED_SECONDS)
