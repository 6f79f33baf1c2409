"""How much of the work is done, and how long the rest will take."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from mers_ray.plan.workload import Piece

FIRST_ESTIMATE_SECONDS = 5.0


class Estimate:
    """A piece costs its images times the measured time for an image of its kind.

    The pace at which the sweep gets through that cost then takes in parallel trials, waiting and overhead.
    """

    def __init__(self) -> None:
        self._pieces: dict[str, Piece] = {}
        self._fractions: dict[str, float] = defaultdict(float)
        self._timed: dict[str, tuple[float, float]] = {}
        self._total: dict[str, float] = defaultdict(float)
        # By kind: images done, and the seconds and images of the pieces that were timed.
        self._done: dict[str, float] = defaultdict(float)
        self._seconds: dict[str, float] = defaultdict(float)
        self._timed_images: dict[str, float] = defaultdict(float)
        self._start: tuple[float, dict[str, float]] | None = None

    def add(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if piece.key not in self._pieces:  # a shared piece counts once
                self._pieces[piece.key] = piece
                self._total[piece.kind] += piece.images

    def reserve(self, pieces: Iterable[Piece], times: int) -> None:
        """Count work like this, whose keys are not known yet. A negative count takes it back."""
        for piece in pieces:
            self._total[piece.kind] += times * piece.images

    def advance(self, key: str, fraction: float, seconds: float | None = None) -> None:
        if (piece := self._pieces.get(key)) is None:
            return
        gained = max(0.0, fraction - self._fractions[key])
        self._fractions[key] += gained
        self._done[piece.kind] += gained * piece.images
        if seconds and fraction:
            earlier_seconds, earlier_fraction = self._timed.get(key, (0.0, 0.0))
            self._timed[key] = seconds, fraction
            self._seconds[piece.kind] += seconds - earlier_seconds
            self._timed_images[piece.kind] += (fraction - earlier_fraction) * piece.images

    def drop(self, key: str) -> None:
        """For what is left of a run that has failed or was stopped."""
        if piece := self._pieces.pop(key, None):
            self._total[piece.kind] -= (1 - self._fractions[key]) * piece.images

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
