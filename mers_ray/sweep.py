"""Run every combination in a sweep file. The same command again resumes, and skips what is finished."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import filelock
from rich.console import Console

from mers_ray.cli.command import FAILED, FINISHED, exit_code, make_folder, sweep_file_parser
from mers_ray.cli.dry_run import dry_run
from mers_ray.cli.execution import execute
from mers_ray.cli.outputs import Outputs
from mers_ray.cli.overview import command_line, print_failures, print_plan, print_results
from mers_ray.cli.terminal import chatter_to, counted
from mers_ray.cluster.start import joined_ray
from mers_ray.common.hardware import Hardware, this_machine
from mers_ray.learner.job import Job
from mers_ray.plan.jobs import make_jobs, prepare
from mers_ray.plan.planner import Plan, make_plan
from mers_ray.plan.status import adopt, read_status, with_finished_siblings
from mers_ray.plan.sweep_file import read_sweep
from mers_ray.results.manifest import sweep_lock
from mers_ray.store.folder import Store
from mers_ray.tracking.location import is_server, runs_page, tracking_uri


def main(argv: Sequence[str] | None = None) -> int:
    parser = sweep_file_parser("mers_ray.sweep", __doc__)
    parser.add_argument("--dry-run", action="store_true", help="check the file and count its runs; needs no data")
    parser.add_argument("--json", action="store_true", help="with --dry-run, print the counts as JSON")
    parser.add_argument(
        "--estimate", action="store_true", help="a dry run that times a few steps, to tell hours and disk"
    )
    parser.add_argument("--address", help="join this Ray cluster in place of starting one")
    parser.add_argument("--adopt", action="store_true", help="keep results that earlier code computed")
    parser.add_argument("--retry-diverged", action="store_true", help="try runs again whose loss was not finite")
    arguments = parser.parse_args(argv)
    if arguments.json and (arguments.estimate or not arguments.dry_run):
        parser.error("--json goes with --dry-run alone")
    if arguments.adopt and (arguments.dry_run or arguments.estimate):
        parser.error("--adopt changes the store, so it does not go with a dry run")
    return exit_code(lambda: _plan_and_run(arguments))


def _plan_and_run(arguments: argparse.Namespace) -> int:
    sweep = read_sweep(arguments.file, arguments.set)
    with ExitStack() as stack:
        machines = [this_machine()]
        if arguments.address:
            with chatter_to(None):
                stack.enter_context(joined_ray(arguments.address))
                from mers_ray.cluster.nodes import cluster_hardware

                machines = cluster_hardware()
        plan = make_plan(sweep, machines)
        if arguments.dry_run or arguments.estimate:
            dry_run(plan, machines, Store(arguments.out), arguments.json, arguments.estimate)
            return FINISHED
        return _run(plan, machines, arguments)


def _run(plan: Plan, machines: list[Hardware], arguments: argparse.Namespace) -> int:
    store, jobs = Store(arguments.out), make_jobs(plan)
    prepare(plan, {job: jobs[job] for job in read_status(store, jobs).unfinished})
    make_folder(arguments.out / plan.sweep.name)
    lock = sweep_lock(arguments.out, plan.sweep.name)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Another sweep named '{plan.sweep.name}' is running in {arguments.out}. Waiting for it.", flush=True)
        lock.acquire()
    try:
        return _run_alone(plan, machines, list(jobs), arguments)
    finally:
        lock.release()


def _run_alone(plan: Plan, machines: list[Hardware], jobs: list[Job], arguments: argparse.Namespace) -> int:
    store = Store(arguments.out)
    status = read_status(store, jobs)
    if arguments.adopt:
        adopt(store, status)
        print(f"Adopted {counted(len(status.outdated), 'result')} from earlier code.")
        status = read_status(store, jobs)
    # The same run would diverge again.
    to_do = [job for job in status.unfinished if arguments.retry_diverged or not store.has_diverged(job.run_id)]
    outputs = Outputs(arguments.out, plan.sweep.name, with_finished_siblings(plan, machines, jobs, store))

    with chatter_to(outputs.folder / "sweep.log") as console:
        print_plan(console, plan, machines, len(jobs), status)
        tracker = execute(console, plan, outputs, to_do, bool(arguments.address))
        status = read_status(store, jobs)
        print_results(console, jobs, status, outputs.varying)
        console.print(f"\nEvery run: {outputs.folder / 'results.csv'}")
        console.print(f"Report:    {command_line('mers_ray.report', outputs.folder)}")
        _print_tracking(console, arguments, tracker.experiment_id, tracker.problem)
        if status.unfinished:
            print_failures(console, store, status.unfinished, outputs.varying)
    return FAILED if status.unfinished else FINISHED


def _print_tracking(
    console: Console, arguments: argparse.Namespace, experiment_id: str | None, problem: str | None
) -> None:
    if problem or experiment_id is None:
        console.print(f"MLflow is not up to date ({problem}). The same command fills it in from the store.")
    elif is_server(uri := tracking_uri(arguments.out)):
        console.print(f"MLflow:    {runs_page(uri, experiment_id)}")
    else:
        console.print(f"MLflow:    {command_line('mers_ray.ui', arguments.out)}")


if __name__ == "__main__":
    sys.exit(main())
