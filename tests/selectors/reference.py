"""The selectors in plain loops, straight from their descriptions. Nothing here comes from the package."""

import math
from itertools import combinations
from statistics import mean, median

import numpy as np


def clouds(seed, count, names=("model", "simclr")):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=(count, 3 + index)) + 1 for index, name in enumerate(names)}


def unit(points):
    return [point / math.hypot(*point) for point in points]


def distances(points):
    points = unit(points)
    return [[0.0 if a is b else float(((a - b) ** 2).sum() / 2) for b in points] for a in points]


def nearest(d, k):
    return [sorted(row[:i] + row[i + 1 :])[:k] for i, row in enumerate(d)]


def k_for(count, budget):
    return max(1, min(count // budget, count - 1))


def delta(d, k):
    return median(median(row) for row in nearest(d, k))


def densities(d, k):
    return [k / mean(row) for row in nearest(d, k)]


def alpha(rule, d, k, similarity):
    return {
        "density": median(densities(d, k)) / median(densities(d, 1)),
        "knn_density": median(densities(d, k)),
        "density_mean": mean(densities(d, k)) / mean(densities(d, 1)),
        "uniform": 1,
        "balanced": 1 / mean(sum(row) for row in similarity),
    }[rule]


def median_distance(d):
    return median(d[i][j] for i, j in combinations(range(len(d)), 2))


def weighted_balls(embeddings, budget, rule="density"):
    found = []
    for name, points in embeddings.items():
        d, k = distances(points), k_for(len(points), budget)
        radius = delta(d, 1 if name == "model" else k)
        inside = [[value <= radius + 1e-12 for value in row] for row in d]
        found.append((alpha(rule, d, k, inside), [{j for j, yes in enumerate(row) if yes} for row in inside]))
    return found


def coverage(balls, chosen):
    return sum(weight * len(set().union(*(ball[i] for i in chosen))) for weight, ball in balls)


def kernel(embeddings, budget, rule="density", sigma_rule="class"):
    total = 0
    for name, points in embeddings.items():
        d, k = distances(points), k_for(len(points), budget)
        rules = {"class": median_distance(d), "knn": delta(d, 1 if name == "model" else k)}
        sigma = rules.get(sigma_rule, sigma_rule)
        rbf = [[math.exp(-((a - b) ** 2).sum() / (2 * sigma**2)) for b in unit(points)] for a in unit(points)]
        total = total + alpha(rule, d, k, rbf) * np.array(rbf)
    return total


def facility_location(matrix, chosen):
    return sum(max((row[i] for i in chosen), default=0) for row in matrix)


def greedy(value, order, budget):
    """Ties go to the earliest in `order`."""
    chosen = []
    while len(chosen) < budget:
        values = {i: value([*chosen, i]) for i in order if i not in chosen}
        best = max(values.values())
        chosen.append(next(i for i in values if values[i] >= best - 1e-12 * max(1, abs(best))))
    return chosen


def probcover(balls, order, budget):
    chosen, since_clearing = [], []
    while len(chosen) < budget:
        rest = [i for i in order if i not in chosen]
        if all(coverage(balls, [*since_clearing, i]) == coverage(balls, since_clearing) for i in rest):
            since_clearing = []
        (pick,) = greedy(lambda one, kept=since_clearing: coverage(balls, kept + one), rest, 1)
        chosen.append(pick)
        since_clearing.append(pick)
    return chosen


def herding(embeddings, budget):
    points = np.hstack([unit(points) for points in embeddings.values()])
    return greedy(lambda c: -np.linalg.norm(points[c].mean(0) - points.mean(0)), range(len(points)), budget)
