"""Show how far the sweeps in an output folder are, which runs failed, and what stale work there is."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from mers_ray.cli.command import FINISHED, exit_code, path_argument
from mers_ray.cli.terminal import counted
from mers_ray.common.errors import InputError
from mers_ray.results.manifest import FILE, Manifest, read_manifest
from mers_ray.results.rows import run_name
from mers_ray.store.folder import Store
from mers_ray.store.stale import stale_files

STATES = ("finished", "running", "interrupted", "failed", "not started")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m mers_ray.status", description=__doc__)
    parser.add_argument("folder", nargs="?", type=path_argument, default=Path("runs"), help="runs, or runs/NAME")
    parser.add_argument("--clean", action="store_true", help="delete the stale work; results are never touched")
    arguments = parser.parse_args(argv)
    return exit_code(lambda: _show(arguments.folder, arguments.clean))


def _show(folder: Path, clean: bool) -> int:
    is_one_sweep = (folder / FILE).exists()
    out = folder.resolve().parent if is_one_sweep else folder
    if not (out / "store").is_dir():
        raise InputError(f"{folder} is not an output folder. Name the one that a sweep had as --out.")
    store, manifests = Store(out), [read_manifest(path.parent) for path in sorted(out.glob(f"*/{FILE}"))]
    for manifest in [read_manifest(folder)] if is_one_sweep else manifests:
        _show_sweep(store, manifest)
    run_ids = {run_id for manifest in manifests for run_id in manifest.runs}
    searches = [search for manifest in manifests for search in manifest.searches(store)]
    run_ids |= {trial.run_id for search in searches for trial in search.trials}
    stale = list(stale_files(store, run_ids, {key for manifest in manifests for key in manifest.shared}))
    amount = f"{counted(len(stale), 'file')} ({decimal(sum(path.stat().st_size for path in stale))})"
    if clean:
        for path in stale:
            path.unlink(missing_ok=True)
        print(f"Deleted {amount} of stale work.")
    elif stale:
        print(f"No sweep in {out}, as it was last run, needs {amount}. --clean deletes them.")
    return FINISHED


def _show_sweep(store: Store, manifest: Manifest) -> None:
    states = {run_id: _state(store, run_id) for run_id in manifest.runs}
    counts = Counter(states.values())
    summary = ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts[state])
    print(f"{manifest.name}: {summary or 'no runs yet'}.")
    for search in manifest.searches(store):
        ended = Counter(trial.state for trial in search.counted)
        details = "".join(f", {count} {state}" for state, count in ended.items())
        print(f"  search {search.name}: {len(search.counted)} of {search.samples} trials{details}")
    for run_id, state in states.items():
        if state not in ("finished", "not started"):
            settings, record = manifest.runs[run_id], store.record(run_id)
            place = f"{state} in episode {len(record.episodes) + 1 if record else 1}/{settings['data.episodes']}"
            reason = f": {store.failure(run_id)}" if state == "failed" else ""
            print(f"  {run_name(settings, manifest.varying)} [{run_id}] {place}{reason}")


def _state(store: Store, run_id: str) -> str:
    record = store.record(run_id)
    if record and record.finished:
        return "finished"
    if record and store.is_locked(run_id):
        return "running"
    return "failed" if store.failure(run_id) else "interrupted" if record else "not started"


if __name__ == "__main__":
    sys.exit(main())
