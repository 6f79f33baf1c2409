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
from mers_ray.results.names import run_name
from mers_ray.results.roster import FILE, Roster, read_roster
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
    store, rosters = Store(out), [read_roster(path.parent) for path in sorted(out.glob(f"*/{FILE}"))]
    for roster in [read_roster(folder)] if is_one_sweep else rosters:
        _show_sweep(store, roster)
    run_ids = {run_id for roster in rosters for run_id in roster.runs}
    searches = [search for roster in rosters for search in roster.searches(store)]
    run_ids |= {trial.run_id for search in searches for trial in search.trials}
    stale = list(stale_files(store, run_ids, {key for roster in rosters for key in roster.shared}))
    amount = f"{counted(len(stale), 'file')} ({decimal(sum(path.stat().st_size for path in stale))})"
    if clean:
        for path in stale:
            path.unlink(missing_ok=True)
        print(f"Deleted {amount} of stale work.")
    elif stale:
        print(f"No sweep in {out}, as it was last run, needs {amount}. --clean deletes them.")
    return FINISHED


def _show_sweep(store: Store, roster: Roster) -> None:
    states = {run_id: _state(store, run_id) for run_id in roster.runs}
    counts = Counter(states.values())
    summary = ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts[state])
    print(f"{roster.name}: {summary or 'no runs yet'}.")
    for search in roster.searches(store):
        ended = Counter(trial.state for trial in search.counted)
        details = "".join(f", {count} {state}" for state, count in ended.items())
        print(f"  search {search.name}: {len(search.counted)} of {search.samples} trials{details}")
    for run_id, state in states.items():
        if state not in ("finished", "not started"):
            settings, record = roster.runs[run_id], store.record(run_id)
            place = f"{state} in episode {len(record.episodes) + 1 if record else 1}/{settings['data.episodes']}"
            reason = f": {store.failure(run_id)}" if state == "failed" else ""
            print(f"  {run_name(settings, roster.varying)} [{run_id}] {place}{reason}")


def _state(store: Store, run_id: str) -> str:
    record = store.record(run_id)
    if record and record.finished:
        return "finished"
    if record and store.is_locked(run_id):
        return "running"
    return "failed" if store.failure(run_id) else "interrupted" if record else "not started"


if __name__ == "__main__":
    sys.exit(main())
