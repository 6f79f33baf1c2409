"""Running a sweep's unfinished jobs, with progress on the terminal and MLflow kept in step."""

from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console

from mers_ray.cli.outputs import Outputs
from mers_ray.cli.progress import Progress
from mers_ray.cluster.start import local_ray
from mers_ray.common.hardware import this_machine
from mers_ray.learner.job import Job
from mers_ray.plan.jobs import Ticket
from mers_ray.plan.planner import Plan
from mers_ray.plan.workload import in_running_order
from mers_ray.tracking.tracker import Tracker


def execute(console: Console, plan: Plan, outputs: Outputs, unfinished: Sequence[Job], joined: bool) -> Tracker:
    out, store = outputs.out, outputs.store
    tickets = [
        Ticket(job.run_id, job.config.settings, job.scenario.decoded.key, plan.sweep.plugins)
        for job in in_running_order(unfinished)
    ]
    progress = Progress(console, store, unfinished, outputs.varying)
    tracker = Tracker(out, outputs.manifest, progress.active)

    def started(run_id: str) -> None:
        store.clear_progress(run_id)
        progress.started(run_id)

    def ended(run_id: str) -> None:
        progress.ended(run_id)
        tracker.changed(run_id)
        outputs.write_if_due()

    outputs.begin()
    with ExitStack() as stack:
        stack.callback(outputs.write)
        if tickets and not joined:
            stack.enter_context(local_ray(this_machine()))
        stack.enter_context(tracker)  # only now, since HOME is not the user's while Ray starts
        if tickets:
            from mers_ray.cluster.nodes import check_nodes
            from mers_ray.cluster.tuner import run_on_tune

            if joined:
                check_nodes(out, list({(t.data_key, t.run_id.partition("-")[2]): t for t in tickets}.values()))
            stack.callback(tracker.changed, *(ticket.run_id for ticket in tickets))
            with progress:
                at_once = None if joined else plan.resources.at_once  # a cluster may grow
                run_on_tune(tickets, out, plan.resources, at_once, started, ended)
    return tracker
