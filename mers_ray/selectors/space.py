"""One embedding of a set of points, with cosine distances.

Everything is float64, so that a CPU and a GPU pick the same points. A large set is visited in blocks of
rows, and its n × n matrix is never held.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

BLOCK_ENTRIES = 2**20
ROUNDING = 1e-12  # distances this close are equal
HISTOGRAM_BINS = 2**16


class Space:
    def __init__(self, vectors: Tensor) -> None:
        self.vectors = normalize(vectors.double(), dim=1, eps=1e-300)
        self.size = len(vectors)
        self.everyone = torch.arange(self.size, device=vectors.device)
        self._nearest: dict[int, tuple[Tensor, Tensor]] = {}

    def blocks(self, rows: Tensor | None = None) -> tuple[Tensor, ...]:
        """`rows`, or all rows, in chunks whose distances fit in memory."""
        return (self.everyone if rows is None else rows).split(max(1, BLOCK_ENTRIES // self.size))

    def distances(self, rows: Tensor) -> Tensor:
        """d from each of `rows` to every point."""
        return self._matrix[rows] if self.size**2 <= BLOCK_ENTRIES else self._distances(rows)

    def mean_neighbour_distance(self, k: int) -> Tensor:
        """ρ_k: for each point, the mean distance to its k nearest, itself left out."""
        return self._neighbours(k)[0]

    def median_neighbour_distance(self, k: int) -> Tensor:
        return self._neighbours(k)[1]

    @cached_property
    def median_distance(self) -> float:
        """Over all pairs, exactly: a histogram finds the middle bins, and a second pass sorts those."""
        count = self.size * (self.size - 1) // 2
        if count == 0:
            return 0.0
        histogram = sum(torch.bincount(_bin(d), minlength=HISTOGRAM_BINS + 1) for d in self._pairs())
        assert isinstance(histogram, Tensor)
        middle = torch.tensor([(count - 1) // 2, count // 2], device=histogram.device)
        low, high = torch.searchsorted(histogram.cumsum(0), middle, right=True)
        near = [d[(_bin(d) >= low) & (_bin(d) <= high)].unique(return_counts=True) for d in self._pairs()]
        values, order = torch.cat([values for values, _ in near]).sort()
        ranks = histogram[:low].sum() + torch.cat([counts for _, counts in near])[order].cumsum(0)
        return values[torch.searchsorted(ranks, middle, right=True)].mean().item()

    @cached_property
    def _matrix(self) -> Tensor:
        return self._distances(self.everyone)

    def _distances(self, rows: Tensor) -> Tensor:
        distances = (self.vectors[rows] @ self.vectors.T).neg_().add_(1).clamp_(0, 2)
        return distances.scatter_(1, rows[:, None], 0.0)

    def _pairs(self) -> Iterator[Tensor]:
        for rows in self.blocks():
            later = self.everyone[int(rows[0]) :]
            distances = (self.vectors[rows] @ self.vectors[int(rows[0]) :].T).neg_().add_(1).clamp_(0, 2)
            yield distances[later > rows[:, None]]

    def _neighbours(self, k: int) -> tuple[Tensor, Tensor]:
        if k not in self._nearest:
            means, medians = self.vectors.new_zeros(2, self.size)
            if found := min(k, self.size - 1):
                for rows in self.blocks():
                    others = self.distances(rows).scatter_(1, rows[:, None], torch.inf)
                    nearest = others.topk(found, largest=False).values
                    means[rows], medians[rows] = nearest.mean(dim=1), _middle(nearest)
            self._nearest[k] = means, medians
        return self._nearest[k]


def median(values: Tensor) -> float:
    """For an even count, the mean of the middle two; `torch.median` would take the lower."""
    return _middle(values.sort().values).item()


def first_best(scores: Tensor, scale: float) -> int:
    """The first of the highest scores. Scores of size `scale` that differ by rounding alone are tied."""
    return int((scores >= scores.max() - ROUNDING * scale).nonzero()[0])


def _middle(ordered: Tensor) -> Tensor:
    count = ordered.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def _bin(distances: Tensor) -> Tensor:
    return (distances * (HISTOGRAM_BINS / 2)).long()
