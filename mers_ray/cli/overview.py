"""What a sweep says before it runs, and of the runs that failed."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from mers_ray.cli.reasons import print_reasons
from mers_ray.cli.terminal import counted
from mers_ray.common.hardware import Hardware
from mers_ray.jobs.job import Job
from mers_ray.jobs.status import Status, with_other_data
from mers_ray.plan.planner import Plan, PlannedRun
from mers_ray.plan.stored import Jobs
from mers_ray.results.names import run_name
from mers_ray.results.roster import last_roster
from mers_ray.store.folder import Store

MOST_FAILURES_SHOWN = 20


def print_plan(
    console: Console,
    plan: Plan,
    machines: Sequence[Hardware],
    out: Path,
    jobs: Jobs,
    status: Status,
    without_data: Sequence[PlannedRun] = (),
) -> None:
    runs, finished = [*jobs.values(), *without_data], len(status.finished)
    to_do = len(runs) - finished
    console.print(f"{plan.sweep.name}: {counted(len(runs), 'run')}, {finished:,} finished, {to_do:,} to do.")
    _print_hardware(console, plan, machines, runs)
    last = last_roster(out / plan.sweep.name)
    print_reasons(console, status, with_other_data(Store(out), status.unfinished, last.runs if last else {}))


def _print_hardware(console: Console, plan: Plan, machines: Sequence[Hardware], runs: Sequence[PlannedRun]) -> None:
    resources = plan.resources
    hardware = counted(sum(machine.cpus for machine in machines), "CPU")
    if resources.gpus:
        names = ", ".join(sorted({machine.gpu_name for machine in machines} - {""}))
        hardware += f" and {counted(sum(machine.gpus for machine in machines), 'GPU')} ({names or 'logical'})"
    else:
        hardware += ", no GPU"
    share = counted(resources.cpus, "CPU") + (f" and {resources.gpus:.2g} GPU" if resources.gpus else "")
    precisions = " and ".join(sorted({run.config.train.precision for run in runs}))
    console.print(
        f"Hardware: {hardware}. Up to {counted(resources.at_once, 'run')} at once, with {share} each, in {precisions}."
    )
    own, other = ("bf16", "fp32") if resources.bf16 else ("fp32", "bf16")
    if kept := sum(run.has_auto_precision and run.config.train.precision == other for run in runs):
        console.print(f"This machine starts new runs in {own}. The folder keeps {counted(kept, 'run')} in {other}.")


def print_failures(console: Console, store: Store, failed: Sequence[Job], varying: Sequence[str]) -> None:
    console.print(f"\n{counted(len(failed), 'run')} failed:", style="bold red")
    for job in failed[:MOST_FAILURES_SHOWN]:
        reason = store.failure(job.run_id) or "it stopped without recording why"
        console.print(f"  {run_name(job.config.settings, varying)} [{job.run_id}]: {reason[:500]}")
    if any(store.has_diverged(job.run_id) for job in failed):
        console.print("A sweep tries a run that has diverged again only with --retry-diverged.")
    console.print(f"Each one's traceback is in {store.root / 'runs' / 'ID' / 'failure.json'}.")
