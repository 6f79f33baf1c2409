"""A sweep's own folder, `runs/NAME`: its plan and its results."""

import time
from collections.abc import Sequence
from pathlib import Path

from mers_ray.learner.job import Job
from mers_ray.plan.planner import Plan
from mers_ray.plan.status import finished_record
from mers_ray.plan.workload import pieces
from mers_ray.results.roster import Roster, Tuning, write_roster
from mers_ray.results.rows import result_row, write_results
from mers_ray.store.folder import Store

REWRITE_SECONDS = 30.0


class Outputs:
    def __init__(
        self, out: Path, plan: Plan, jobs: Sequence[Job], tuning: Tuning, examples: Sequence[Job] = ()
    ) -> None:
        """`examples` stand for the searches' trials, whose embeddings are worth keeping too."""
        self.folder, self.store = out / plan.sweep.name, Store(out)
        self.jobs = {job.run_id: job for job in jobs}
        self.roster = Roster(
            name=plan.sweep.name,
            runs={self.store.stored_id(job.run_id): job.config.settings for job in jobs},
            shared=sorted({piece.key for job in (*jobs, *examples) for piece in pieces(job) if piece.shared}),
            tuning=tuning,
            prices=plan.prices,
        )
        self.varying = self.roster.varying
        self._rows: dict[str, dict] = {}
        self._written = 0.0

    def begin(self) -> None:
        write_roster(self.folder, self.roster)
        self.write()

    def write_if_due(self) -> None:
        if time.monotonic() - self._written >= REWRITE_SECONDS:
            self.write()

    def write(self) -> None:
        for run_id, job in self.jobs.items():
            if run_id not in self._rows and (record := finished_record(self.store, job)):
                self._rows[run_id] = result_row(job.config.settings, record, self.roster.prices, self.varying)
        rows = [self._rows[run_id] for run_id in self.jobs if run_id in self._rows]
        write_results(self.folder / "results.csv", rows, self.varying)
        self._written = time.monotonic()
