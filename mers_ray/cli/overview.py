"""What a sweep says before it runs, and after."""

from collections.abc import Sequence

from rich.console import Console

from mers_ray.cli.terminal import counted
from mers_ray.common.hardware import Hardware
from mers_ray.learner.job import Job
from mers_ray.plan.planner import Plan
from mers_ray.plan.status import Status
from mers_ray.results.names import run_name
from mers_ray.store.folder import Store

MOST_FAILURES_SHOWN = 20


def print_plan(console: Console, plan: Plan, machines: Sequence[Hardware], runs: int, status: Status) -> None:
    resources, finished = plan.resources, len(status.finished)
    console.print(f"{plan.sweep.name}: {counted(runs, 'run')}, {finished:,} finished, {runs - finished:,} to do.")
    hardware = counted(sum(machine.cpus for machine in machines), "CPU")
    if resources.gpus:
        names = ", ".join(sorted({machine.gpu_name for machine in machines} - {""}))
        hardware += f" and {counted(sum(machine.gpus for machine in machines), 'GPU')} ({names or 'logical'})"
    else:
        hardware += ", no GPU"
    share = counted(resources.cpus, "CPU") + (f" and {resources.gpus:.2g} GPU" if resources.gpus else "")
    precisions = " and ".join(sorted({run.config.train.precision for run in plan.runs}))
    console.print(
        f"Hardware: {hardware}. Up to {counted(resources.at_once, 'run')} at once, with {share} each, in {precisions}."
    )
    for parts, count in status.reasons().items():
        console.print(
            f"Rerunning {counted(count, 'run')}: the code of {parts} has changed. "
            "The earlier results stay in the store, and --adopt uses them."
        )


def print_failures(console: Console, store: Store, failed: Sequence[Job], varying: Sequence[str]) -> None:
    console.print(f"\n{counted(len(failed), 'run')} failed:", style="bold red")
    for job in failed[:MOST_FAILURES_SHOWN]:
        reason = store.failure(job.run_id) or "it stopped without recording why"
        console.print(f"  {run_name(job.config.settings, varying)} [{job.run_id}]: {reason[:500]}")
    if any(store.has_diverged(job.run_id) for job in failed):
        console.print("A sweep tries a run that has diverged again only with --retry-diverged.")
    console.print(f"Each one's traceback is in {store.root / 'runs' / 'ID' / 'failure.json'}.")
