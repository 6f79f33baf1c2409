"""TEAL (Shaul-Ariel and Weinshall, 2024): the most typical point of each cluster, at ever finer clusterings."""

import warnings
from collections.abc import Iterator
from itertools import count, takewhile

import numpy as np
import torch
from torch import Tensor

from mers_ray.common.registry import register
from mers_ray.selectors.base import Candidates, Ranking, Selector
from mers_ray.selectors.space import BLOCK_ENTRIES

GROWTH, FIRST_POWER = 1.4, 4
SMALL_CLUSTER = 5
MOST_NEIGHBOURS = 20


@register("teal")
class Teal(Selector):
    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        features = candidates.features
        chosen: list[int] = []
        for size in sizes(budget):
            clusters = size if size < candidates.size / SMALL_CLUSTER else max(1, size // SMALL_CLUSTER)
            labels = k_means(features, clusters, candidates.rng)
            picks = picks_by_cluster(features, labels, frozenset(chosen))
            chosen += [next(picks) for _ in range(size - len(chosen))]
        return chosen


def sizes(budget: int) -> list[int]:
    """3, 5, 7, 10, 14, … and then the budget."""
    return [*takewhile(lambda size: size < budget, (int(GROWTH**power) for power in count(FIRST_POWER))), budget]


def picks_by_cluster(features: Tensor, labels: np.ndarray, chosen: frozenset[int]) -> Iterator[int]:
    """Go round the clusters, those with the fewest chosen points first, then the largest. Small ones come last."""
    clusters = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    clusters.sort(key=lambda members: (len(chosen.intersection(members)), -len(members), members[0]))
    for is_small in False, True:
        queues = [
            [members[index] for index in by_typicality(features[members]) if members[index] not in chosen]
            for members in clusters
            if (len(members) <= SMALL_CLUSTER) == is_small
        ]
        for turn in range(max(map(len, queues), default=0)):
            yield from (queue[turn] for queue in queues if turn < len(queue))


def by_typicality(cluster: Tensor) -> list[int]:
    """The most typical point has the smallest mean distance to its nearest neighbours in the cluster."""
    nearest = min(MOST_NEIGHBOURS, len(cluster) // 2) + 1  # with the point itself, which adds 0
    blocks = cluster.split(max(1, BLOCK_ENTRIES // len(cluster)))
    sums = torch.cat([torch.cdist(block, cluster).topk(nearest, largest=False).values.sum(dim=1) for block in blocks])
    return sums.round(decimals=6).argsort(stable=True).tolist()


def k_means(features: Tensor, clusters: int, rng: np.random.Generator) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    # One thread, because several add up in an order that varies. Duplicate points may leave clusters empty.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(clusters, random_state=int(rng.integers(2**31))).fit_predict(features.cpu().numpy())
