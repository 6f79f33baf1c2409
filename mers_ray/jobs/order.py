"""The order in which a sweep starts its runs, so that few workers wait or stand idle."""

from collections import Counter
from collections.abc import Iterable

from mers_ray.jobs.cost import work_items
from mers_ray.jobs.job import Job


def in_running_order(jobs: Iterable[Job]) -> list[Job]:
    """Put first enough runs to begin every shared first episode and embedding at once, and then all others.

    Within both groups the longest runs go first, so that the sweep does not end on a few long ones. Among equally long
    runs of the second group, those that need less shared work go first, which gives the embeddings time to be made.
    """
    lengths = {job: sum(item.images for item in work_items(job) if not item.shared) for job in jobs}
    begun: set[str] = set()
    pioneers, others = [], []
    for job in _in_turns(sorted(lengths, key=lambda job: (-lengths[job], -len(job.shared_work)))):
        if not_begun := [work.key for work in job.shared_work.values() if work.key not in begun]:
            begun.add(not_begun[0])
            pioneers.append(job)
        else:
            others.append(job)
    others.sort(key=lambda job: (-lengths[job], len(job.shared_work)))
    return pioneers + others


def _in_turns(jobs: list[Job]) -> list[Job]:
    """Runs that start from the same first episode are spread apart, so that they seldom wait for it."""
    seen: Counter[str] = Counter()
    turns = {}
    for job in jobs:
        start = job.training_key(job.scenario.all_episodes.start)
        turns[job] = seen[start]
        seen[start] += 1
    return sorted(jobs, key=turns.__getitem__)
