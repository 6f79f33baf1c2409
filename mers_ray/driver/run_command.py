"""`mers_ray.run`, once its arguments are read: one run in this process."""

import argparse
import json
import sys

from mers_ray.cli.command import FAILED, FINISHED, check_output_folder, make_folder
from mers_ray.cli.overview import print_failures, print_plan
from mers_ray.cli.progress import Progress
from mers_ray.cli.terminal import make_console
from mers_ray.common.errors import InputError
from mers_ray.common.hardware import set_up_torch, this_machine
from mers_ray.config.planner import Plan, make_plan
from mers_ray.config.sweep_file import read_sweep
from mers_ray.driver.revision import check_revision, read_revision, revise
from mers_ray.jobs.adoption import adopted_parts
from mers_ray.jobs.job import Job
from mers_ray.jobs.making import prepare
from mers_ray.jobs.running import open_run, record_failure
from mers_ray.jobs.status import finished_record
from mers_ray.jobs.stored import stored_jobs
from mers_ray.results.rows import ALWAYS_SHOWN, result_row, varying_keys
from mers_ray.store.folder import Store


def do_one_run(arguments: argparse.Namespace) -> int:
    revision = read_revision(arguments)
    machines = [this_machine()]
    plan = make_plan(read_sweep(arguments.file, arguments.set), machines)
    _require_one_run(plan)
    store, console = Store(arguments.out), make_console(sys.stderr)
    check_output_folder(arguments.out)
    jobs = stored_jobs(plan, store)
    (job,) = jobs
    check_revision(store, jobs, revision)
    if revision:
        prepare(plan, jobs)
    status = revise(console, store, jobs, revision, arguments.out / plan.sweep.name)
    print_plan(console, plan, machines, arguments.out, jobs, status, slots=[1.0])
    if status.unfinished:
        prepare(plan, jobs)
        make_folder(store.root)
        with Progress(console, store, []) as progress:
            progress.add(job)
            progress.started(job.run_id)
            _finish(job, store, plan)
            progress.ended(job.run_id)
    if not (record := finished_record(store, job)):
        print_failures(console, store, [job], [])
        return FAILED
    print(json.dumps(result_row(job.config.settings, record, plan.prices, adopted_parts(store, job, record.run_id))))
    return FINISHED


def _finish(job: Job, store: Store, plan: Plan) -> None:
    device = set_up_torch(plan.resources.cpus, plan.resources.uses_gpu, job.config.train.deterministic)
    try:
        with open_run(job, store, device) as run:
            while not run.record.finished:
                run.run_episode()
    except Exception as error:
        record_failure(store, job.run_id, error)


def _require_one_run(plan: Plan) -> None:
    if plan.sweep.search:
        raise InputError(f"{plan.sweep.path}: search: mers_ray.run does one run. Use mers_ray.sweep.")
    if len(plan.runs) == 1:
        return
    runs = [run.config.settings for run in plan.runs]
    keys = [key for key in ALWAYS_SHOWN if len({run[key] for run in runs if key in run}) > 1] + varying_keys(runs)
    axes = [key for key in keys if key in plan.sweep.grid] or keys
    pins = " ".join(f"--set {key}={next(run[key] for run in runs if key in run)}" for key in axes)
    raise InputError(
        f"{plan.sweep.path}: grid: it has {len(runs):,} runs, and mers_ray.run does one. "
        f"Pin the axes, as in {pins}, or use mers_ray.sweep."
    )
