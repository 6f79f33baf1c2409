"""Running a sweep's jobs or its searches on Ray, with progress on the terminal and MLflow kept in step."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from mers_ray.cli.progress import Progress
from mers_ray.common.hardware import this_machine
from mers_ray.common.imports import large_imports
from mers_ray.config.planner import Plan
from mers_ray.driver.outputs import Outputs
from mers_ray.driver.ray.start import local_ray
from mers_ray.driver.search.state import Search
from mers_ray.jobs.footprint import footprint
from mers_ray.jobs.job import Job
from mers_ray.jobs.order import in_running_order
from mers_ray.jobs.placement import room_for, slots_for
from mers_ray.jobs.spec import spec_of
from mers_ray.results.run_names import RunNames
from mers_ray.store.records import TrialRecord
from mers_ray.tracking.tracker import Tracker

if TYPE_CHECKING:
    from mers_ray.driver.ray.queue import QueuedRun

MOST_WAITING_TRIALS = 200


class Executor:
    """Runs jobs and searches on Ray. Ray starts when the first trial needs it, and stops when `stack` is closed."""

    def __init__(self, console: Console, out: Path, joined: bool, stack: ExitStack) -> None:
        self._console, self._out, self._joined, self._stack = console, out, joined, stack

    def run_jobs(self, plan: Plan, outputs: Outputs, jobs: Sequence[Job]) -> Tracker:
        progress = Progress(self._console, outputs.store, outputs.run_list.names)
        for job in jobs:
            progress.add(job)

        def ended(run: "QueuedRun") -> None:
            progress.ended(run.spec.run_id)
            tracker.changed(run.spec.run_id)
            outputs.write_if_due()

        with self._tracked(plan, outputs, jobs, progress) as tracker:
            if jobs:
                with large_imports():
                    from mers_ray.driver.ray.queue import QueuedRun
                    from mers_ray.driver.ray.tuner import Listeners, run_on_tune

                rooms = {job: room_for(footprint(job), plan.resources) for job in in_running_order(jobs)}
                runs = (QueuedRun(spec_of(job, plan), room) for job, room in rooms.items())
                slots = self._with_room_to_grow(slots_for(rooms.values(), plan.resources), plan)
                with progress:
                    run_on_tune(plan, self._out, runs, slots, Listeners(progress.started, progress.retried, ended))
        return tracker

    def run_searches(self, plan: Plan, outputs: Outputs, searches: Sequence[Search], varying: Sequence[str]) -> None:
        progress = Progress(self._console, outputs.store, RunNames([], plan.labels, varying), "trials")
        for search in searches:
            progress.expect(search.example, search.trials_left)

        def ended(_: Search, trial: TrialRecord) -> None:
            progress.ended(trial.run_id, was_stopped=trial.state == "stopped")

        with self._tracked(plan, outputs, [search.example for search in searches], progress):
            from mers_ray.driver.ray.searching import AshaForEachSearch, Searches
            from mers_ray.driver.ray.tuner import Listeners, run_on_tune

            trials = Searches(searches, lambda search, job: progress.add(job, in_place_of=search.example), ended)
            rooms = []
            for search in searches:
                rooms += [room_for(footprint(search.example), plan.resources)] * search.trials_left
            listeners = Listeners(progress.started, progress.retried, trials.end)
            slots, scheduler = slots_for(rooms, plan.resources), AshaForEachSearch(searches, trials)
            with progress:
                run_on_tune(plan, self._out, trials, slots, listeners, scheduler)

    def _with_room_to_grow(self, slots: list[float], plan: Plan) -> list[float]:
        """On a joined cluster, add slots whose trials wait in Ray, so that nodes that join later get work.

        That is safe only if all slots have the same size, and Ray knows each node's real limits.
        """
        from mers_ray.driver.ray.nodes import ray_knows_the_limits

        if self._joined and len(set(slots)) == 1 and ray_knows_the_limits(plan.resources.machines):
            return slots + slots[:1] * MOST_WAITING_TRIALS
        return slots

    @contextmanager
    def _tracked(self, plan: Plan, outputs: Outputs, jobs: Sequence[Job], progress: Progress) -> Iterator[Tracker]:
        outputs.begin()
        if jobs and self._joined:
            from mers_ray.driver.ray.nodes import check_nodes

            distinct = {(job.scenario.decoded.key, *job.code.values()): job for job in jobs}
            check_nodes(self._out, [spec_of(job, plan) for job in distinct.values()])
        elif jobs:
            self._stack.enter_context(local_ray(this_machine()))
        # The tracker's thread starts only now, because HOME points to a temporary folder while Ray starts.
        with Tracker(self._out, outputs.run_list, progress.active, self._console.print) as tracker:
            try:
                yield tracker
            finally:
                tracker.changed(*(job.run_id for job in jobs))
                outputs.write()
