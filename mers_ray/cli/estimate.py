"""How much of the work is done, and how long the rest will take."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from mers_ray.jobs.cost import WorkItem

FIRST_ESTIMATE_SECONDS = 5.0


class Estimate:
    """Estimates the time that is left from the work that has been done.

    A work item costs its number of images times the measured time per image for its kind. The time left is the
    remaining cost divided by the rate at which the sweep has got through cost so far. That rate accounts for parallel
    trials, waiting and overhead.
    """

    def __init__(self) -> None:
        self._items: dict[str, WorkItem] = {}
        self._fractions: dict[str, float] = defaultdict(float)
        self._timed: dict[str, tuple[float, float]] = {}
        self._total: dict[str, float] = defaultdict(float)
        # By kind: images done, and the seconds and images of the items that were timed.
        self._done: dict[str, float] = defaultdict(float)
        self._seconds: dict[str, float] = defaultdict(float)
        self._timed_images: dict[str, float] = defaultdict(float)
        self._start: tuple[float, dict[str, float]] | None = None

    def add(self, items: Iterable[WorkItem]) -> None:
        for item in items:
            if item.key not in self._items:  # a shared item counts once
                self._items[item.key] = item
                self._total[item.kind] += item.images

    def reserve(self, items: Iterable[WorkItem], times: int) -> None:
        """Count these items `times` times, for work whose keys are not known yet. A negative number undoes that."""
        for item in items:
            self._total[item.kind] += times * item.images

    def advance(self, key: str, fraction: float, seconds: float | None = None) -> None:
        if (item := self._items.get(key)) is None:
            return
        gained = max(0.0, fraction - self._fractions[key])
        self._fractions[key] += gained
        self._done[item.kind] += gained * item.images
        if seconds and fraction:
            earlier_seconds, earlier_fraction = self._timed.get(key, (0.0, 0.0))
            self._timed[key] = seconds, fraction
            self._seconds[item.kind] += seconds - earlier_seconds
            self._timed_images[item.kind] += (fraction - earlier_fraction) * item.images

    def drop(self, key: str) -> None:
        """Stop counting the rest of an item, because its run has failed or was stopped."""
        if item := self._items.pop(key, None):
            self._total[item.kind] -= (1 - self._fractions[key]) * item.images

    def share_done(self) -> float:
        return self._cost(self._done) / (self._cost(self._total) or 1)

    def seconds_left(self, now: float) -> float | None:
        if not self._seconds:
            return None
        self._start = self._start or (now, dict(self._done))
        elapsed, gained = now - self._start[0], self._cost(self._done) - self._cost(self._start[1])
        if elapsed < FIRST_ESTIMATE_SECONDS or gained <= 0:
            return None
        return max(0.0, self._cost(self._total) - self._cost(self._done)) * elapsed / gained

    def _cost(self, images: dict[str, float]) -> float:
        rates = {kind: self._seconds[kind] / count for kind, count in self._timed_images.items() if count > 0}
        typical = fmean(rates.values()) if rates else 1.0
        return sum(count * rates.get(kind, typical) for kind, count in images.items())
