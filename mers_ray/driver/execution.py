"""Running a sweep's jobs or its searches on Ray, with progress on the terminal and MLflow kept in step."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console

from mers_ray.cli.progress import Progress
from mers_ray.common.hardware import this_machine
from mers_ray.config.planner import Plan
from mers_ray.driver.outputs import Outputs
from mers_ray.driver.ray.start import local_ray
from mers_ray.driver.search.state import Search
from mers_ray.jobs.job import Job
from mers_ray.jobs.making import spec_of
from mers_ray.jobs.sharing import in_running_order
from mers_ray.store.records import TrialRecord
from mers_ray.tracking.tracker import Tracker


class Executor:
    """Ray starts when the first trial needs it, and stays until `stack` is closed."""

    def __init__(self, console: Console, out: Path, joined: bool, stack: ExitStack) -> None:
        self._console, self._out, self._joined, self._stack = console, out, joined, stack

    def run_jobs(self, plan: Plan, outputs: Outputs, jobs: Sequence[Job]) -> Tracker:
        progress = Progress(self._console, outputs.store, outputs.varying)
        for job in jobs:
            progress.add(job)

        def ended(_: str, run_id: str) -> None:
            progress.ended(run_id)
            tracker.changed(run_id)
            outputs.write_if_due()

        with self._tracked(plan, outputs, jobs, progress) as tracker:
            if jobs:
                from mers_ray.driver.ray.tuner import Listeners, run_on_tune

                specs = [spec_of(job, plan) for job in in_running_order(jobs)]
                at_once = None if self._joined else plan.resources.at_once  # a cluster may grow
                listeners = Listeners(lambda _, run_id: progress.started(run_id), ended)
                with progress:
                    run_on_tune(plan, self._out, at_once, listeners, specs)
        return tracker

    def run_searches(self, plan: Plan, outputs: Outputs, searches: Sequence[Search], varying: Sequence[str]) -> None:
        progress = Progress(self._console, outputs.store, varying, "trials")
        for search in searches:
            progress.expect(search.example, search.trials_left)

        def ended(_: Search, trial: TrialRecord) -> None:
            progress.ended(trial.run_id, was_stopped=trial.state == "stopped")

        with self._tracked(plan, outputs, [search.example for search in searches], progress):
            from mers_ray.driver.ray.searching import AshaForEachSearch, Searches
            from mers_ray.driver.ray.tuner import Listeners, run_on_tune

            searcher = Searches(searches, lambda search, job: progress.add(job, in_place_of=search.example), ended)
            listeners = Listeners(
                lambda _, run_id: progress.started(run_id), lambda trial_id, _: searcher.end(trial_id)
            )
            scheduler = AshaForEachSearch(searches, searcher)
            with progress:
                run_on_tune(
                    plan,
                    self._out,
                    plan.resources.at_once,
                    listeners,
                    search_alg=searcher,
                    scheduler=scheduler,
                    num_samples=-1,
                )

    @contextmanager
    def _tracked(self, plan: Plan, outputs: Outputs, jobs: Sequence[Job], progress: Progress) -> Iterator[Tracker]:
        outputs.begin()
        if jobs and self._joined:
            from mers_ray.driver.ray.nodes import check_nodes

            distinct = {(job.scenario.decoded.key, *job.code.values()): job for job in jobs}
            check_nodes(self._out, [spec_of(job, plan) for job in distinct.values()])
        elif jobs:
            self._stack.enter_context(local_ray(this_machine()))
        # Its thread starts only now, since HOME is not the user's while Ray starts.
        with Tracker(self._out, outputs.run_list, progress.active, self._console.print) as tracker:
            try:
                yield tracker
            finally:
                tracker.changed(*(job.run_id for job in jobs))
                outputs.write()
