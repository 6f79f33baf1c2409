"""One sweep command, from its plan to its table."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
from rich.console import Console

from mers_ray.cli.command import FAILED, FINISHED, make_folder
from mers_ray.cli.execution import Executor
from mers_ray.cli.outputs import Outputs
from mers_ray.cli.overview import print_failures, print_plan
from mers_ray.cli.terminal import chatter_to, counted
from mers_ray.cli.tuning import describe_searches, grid_keys, open_searches, prepare_searches, search
from mers_ray.common.hardware import Hardware
from mers_ray.learner.job import Job
from mers_ray.plan.forms import make_roster
from mers_ray.plan.jobs import make_jobs, prepare
from mers_ray.plan.planner import Plan, make_plan
from mers_ray.plan.status import adopt, read_status, with_begun_siblings
from mers_ray.plan.sweep_file import read_sweep
from mers_ray.results import roster
from mers_ray.results.roster import Tuning, read_roster, sweep_lock
from mers_ray.search import best
from mers_ray.search.cells import Cell, make_cells
from mers_ray.store.folder import Store


@dataclass(frozen=True)
class Options:
    out: Path
    joined: bool
    adopt: bool
    retry_diverged: bool


def run_sweep(plan: Plan, machines: Sequence[Hardware], options: Options) -> int:
    store, folder = Store(options.out), options.out / plan.sweep.name
    cells, jobs = make_cells(plan) if plan.sweep.search else [], make_jobs(plan)
    prepare(plan, {job: jobs[job] for job in read_status(store, jobs).unfinished})
    prepare_searches(plan, list(open_searches(plan, cells, store).values()))
    make_folder(folder)
    with _only_sweep(options.out, plan.sweep.name), chatter_to(folder / "sweep.log") as console, ExitStack() as ray:
        session = _Session(console, Executor(console, options.out, options.joined, ray), machines, options)
        if cells:
            return session.search_and_run(plan, cells)
        # Run by hand, the winners' file keeps the searches that it came from.
        is_best = plan.sweep.path.resolve() == (folder / best.FILE).resolve() and (folder / roster.FILE).exists()
        return session.run(plan, list(jobs), read_roster(folder).tuning if is_best else Tuning())


@dataclass(frozen=True)
class _Session:
    console: Console
    executor: Executor
    machines: Sequence[Hardware]
    options: Options

    def run(self, plan: Plan, jobs: list[Job], tuning: Tuning, examples: Sequence[Job] = ()) -> int:
        console, options, store = self.console, self.options, Store(self.options.out)
        status = read_status(store, jobs)
        if options.adopt:
            adopt(store, status)
            console.print(f"Adopted {counted(len(status.outdated), 'result')} from earlier code.")
            status = read_status(store, jobs)
        print_plan(console, plan, self.machines, len(jobs), status)
        # The same run would diverge again.
        to_do = [job for job in status.unfinished if options.retry_diverged or not store.has_diverged(job.run_id)]
        listed = with_begun_siblings(plan, self.machines, jobs, store)
        outputs = Outputs(options.out, make_roster(plan, store, listed, tuning, examples))
        tracker = self.executor.run_jobs(plan, outputs, to_do)
        status = read_status(store, jobs)
        outputs.print_results(console, [store.stored_id(job.run_id) for job in jobs])
        outputs.print_next_steps(console, tracker)
        if status.unfinished:
            print_failures(console, store, status.unfinished, outputs.varying)
        return FAILED if status.unfinished else FINISHED

    def search_and_run(self, plan: Plan, cells: Sequence[Cell]) -> int:
        searches = open_searches(plan, cells, Store(self.options.out))  # afresh, now that no other sweep writes them
        records, examples = [one.record for one in searches.values()], [one.example for one in searches.values()]
        tuning = Tuning(searches=[record.key for record in records], grid_keys=grid_keys(cells))
        outputs = Outputs(self.options.out, make_roster(plan, Store(self.options.out), [], tuning, examples))
        self.console.print(describe_searches(plan, cells))
        search(self.console, self.executor, plan, outputs, list(searches.values()))
        found = {cell: one.record.winner.values for cell, one in searches.items() if one.record.winner}
        if not (winners := {cell: found.get(cell, {}) for cell in cells if cell in found or not cell.space}):
            return FAILED
        best.write_best(path := outputs.folder / best.FILE, plan, winners)
        self.console.print(f"The winners are in {path}.")
        final = make_plan(read_sweep(path), self.machines)
        code = self.run(final, list(make_jobs(final)), tuning, examples)
        has_failures = any(trial.state == "failed" for record in records for trial in record.counted)
        return FAILED if has_failures or len(found) < len(searches) else code


@contextmanager
def _only_sweep(out: Path, name: str) -> Iterator[None]:
    lock = sweep_lock(out, name)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Another sweep named '{name}' is running in {out}. Waiting for it.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
