"""The forms of a sweep: what it is made of now, and what it was before its settings, code or data changed."""

from collections.abc import Sequence

from mers_ray.learner.job import Job
from mers_ray.plan.planner import Plan
from mers_ray.plan.workload import pieces
from mers_ray.results.roster import Roster, Tuning
from mers_ray.store.folder import Store


def make_roster(plan: Plan, store: Store, jobs: Sequence[Job], tuning: Tuning, examples: Sequence[Job] = ()) -> Roster:
    """`examples` stand for the searches' trials, whose embeddings are worth keeping too."""
    return Roster(
        name=plan.sweep.name,
        runs={store.stored_id(job.run_id): job.config.settings for job in jobs},
        shared=sorted({piece.key for job in (*jobs, *examples) for piece in pieces(job) if piece.shared}),
        tuning=tuning,
        prices=plan.prices,
    )
