"""Ranking all of an episode's classes in one call, here or in the shared actor."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from mers_ray.common.randomness import seeded_globals, stream
from mers_ray.selectors.base import Candidates, Ranking, Selector
from mers_ray.selectors.space import Space


class RankingError(ValueError):
    """A selector returned something that is not a ranking."""


@dataclass(frozen=True)
class Request:
    """The arrays have a row for each candidate, class by class."""

    embeddings: dict[str, np.ndarray]
    class_sizes: list[int]
    budgets: list[int]
    seed: int
    scores: np.ndarray | None = None
    first_draws: list[list[int] | None] | None = None


@dataclass(frozen=True)
class Selection:
    rankings: list[list[int]]
    used: dict[str, list[float]]


def rank_classes(selector: Selector, request: Request, device: torch.device) -> Selection:
    vectors = {name: torch.tensor(array, device=device) for name, array in request.embeddings.items()}
    episode = {name: Space(array) for name, array in vectors.items()}
    rankings, used = [], defaultdict(list)
    classes = zip(accumulate(request.class_sizes), request.class_sizes, request.budgets, strict=True)
    for index, (end, size, budget) in enumerate(classes):
        rows = slice(end - size, end)
        candidates = Candidates(
            size,
            {name: Space(array[rows]) for name, array in vectors.items()},
            episode,
            stream(request.seed, "selection", index),
            None if request.scores is None else torch.tensor(request.scores[rows], device=device),
            None if request.first_draws is None else request.first_draws[index],
        )
        with seeded_globals(request.seed, "selection", index):
            rankings.append(rank_class(selector, candidates, budget))
        for name, value in candidates.used.items():
            used[name].append(float(value))
    return Selection(rankings, dict(used))


def rank_class(selector: Selector, candidates: Candidates, budget: int) -> list[int]:
    budget = min(budget, candidates.size)
    if budget == 0:
        return []
    return _checked(selector.name, selector.rank(candidates, budget), candidates.size, budget)


def _checked(name: str, ranking: Ranking, size: int, budget: int) -> list[int]:
    indices = np.asarray(ranking.cpu() if isinstance(ranking, torch.Tensor) else _as_list(ranking))
    if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
        problem = "something other than a list of integers"
    elif len(indices) < budget:
        problem = f"{len(indices)} indices for a budget of {budget}"
    elif len(outside := indices[(indices < 0) | (indices >= size)]):
        problem = f"the index {outside[0]}, which is out of range for a class of {size}"
    elif (counts := np.bincount(indices.astype(np.int64))).max() > 1:
        problem = f"the index {counts.argmax()} repeated"
    else:
        return indices[:budget].tolist()
    raise RankingError(f"the selector '{name}' returned {problem}")


def _as_list(ranking: object) -> object:
    if not isinstance(ranking, list | tuple):
        return ranking
    return [index.tolist() if isinstance(index, torch.Tensor) else index for index in ranking]
