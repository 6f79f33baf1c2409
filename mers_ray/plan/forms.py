"""The forms of a sweep: what it is made of now, and what it was before its settings, code or data changed."""

from collections.abc import Sequence
from pathlib import Path

from mers_ray.jobs.adoption import adopted_parts
from mers_ray.jobs.job import Job
from mers_ray.plan.planner import Plan
from mers_ray.plan.stored import Jobs
from mers_ray.results.roster import EARLIER, FILE, Roster, Tuning, earlier_forms, last_roster, read_roster
from mers_ray.store.files import atomic_write
from mers_ray.store.folder import Store

KEPT_FILES = ("results.csv", "best.yaml", FILE)  # the roster last, since it makes the folder a form


def make_roster(plan: Plan, store: Store, jobs: Jobs, tuning: Tuning, examples: Sequence[Job] = ()) -> Roster:
    """`examples` stand for the searches' trials, whose embeddings are worth keeping too."""
    roster = Roster(name=plan.sweep.name, runs={}, tuning=tuning, prices=plan.prices)
    roster.shared = sorted({work.key for job in (*jobs, *examples) for work in job.shared_work.values()})
    # Machines may have resolved `auto` differently. That marks a cell, and must not split its table.
    is_mixed = len({job.config.train.precision for job, run in jobs.items() if run.has_auto_precision}) > 1
    for job, run in jobs.items():
        stored_id, settings = store.stored_id(job.run_id), job.config.settings
        if is_mixed and run.has_auto_precision:
            settings = settings | {"train.precision": "auto"}
        roster.runs[stored_id] = settings
        if parts := adopted_parts(store, job, stored_id):
            roster.adopted[stored_id] = parts
    return roster


def keep_earlier_form(folder: Path, new: Roster, store: Store) -> Path | None:
    """If the new roster would leave out stored work, copy the folder's files to `earlier/N`, and return that."""
    if not (old := last_roster(folder)):
        return None
    left_out = [run_id for run_id in old.runs if run_id not in new.runs and store.record(run_id)]
    left_out += [key for key in old.tuning.searches if key not in new.tuning.searches]
    if not left_out:
        return None
    forms = earlier_forms(folder)
    same = [form for form in forms if _members(read_roster(form)) == _members(old)]
    kept = same[0] if same else folder / EARLIER / str(int(forms[-1].name) + 1 if forms else 1)
    for name in KEPT_FILES:
        if (folder / name).exists():
            with atomic_write(kept / name) as file:
                file.write((folder / name).read_bytes())
    return kept


def _members(roster: Roster) -> set[str]:
    return {*roster.runs, *roster.tuning.searches}
