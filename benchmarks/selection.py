"""MaxHerding on 500 points, ours and apricot-select's in turn, kernel included. Needs the `peers` extra."""

import time
from statistics import median

import numpy as np
from apricot import FacilityLocationSelection

import mers_ray
from benchmarks.support import report

POINTS, SIZE, PICKS, ROUNDS = 500, 512, 50, 5


def with_apricot(embeddings: dict[str, np.ndarray], optimizer: str) -> list[int]:
    kernel = np.zeros((POINTS, POINTS))
    for vectors in embeddings.values():
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        distances = np.maximum(1 - unit @ unit.T, 0)
        nearest, k = np.sort(distances, axis=1)[:, 1:], POINTS // PICKS
        alpha = np.median(k / nearest[:, :k].mean(axis=1)) / np.median(1 / nearest[:, 0])
        kernel += alpha * np.exp(-distances / np.median(distances[np.triu_indices(POINTS, 1)]) ** 2)
    return FacilityLocationSelection(PICKS, metric="precomputed", optimizer=optimizer).fit(kernel).ranking.tolist()


def main() -> None:
    selectors = {
        "ours": lambda embeddings: mers_ray.select(embeddings, PICKS, "maxherding").tolist(),
        "apricot_lazy": lambda embeddings: with_apricot(embeddings, "lazy"),
        "apricot_naive": lambda embeddings: with_apricot(embeddings, "naive"),
    }
    milliseconds: dict[str, list[float]] = {name: [] for name in selectors}
    same = []
    for seed in range(ROUNDS + 1):
        rng = np.random.default_rng(seed)
        embeddings = {
            name: rng.normal(size=(POINTS, 12)) @ rng.normal(size=(12, SIZE)) + 3 for name in ("model", "simclr")
        }
        rankings = []
        for name, selector in selectors.items():
            started = time.perf_counter()
            rankings.append(selector(embeddings))
            milliseconds[name] += [round(1000 * (time.perf_counter() - started), 1)] if seed else []  # 0 warms up
        same.append(rankings[0] == rankings[1] == rankings[2])
    fastest = min(median(times) for name, times in milliseconds.items() if name != "ours")
    report(milliseconds=milliseconds, speed_up=round(fastest / median(milliseconds["ours"]), 1), same_ranking=same)


if __name__ == "__main__":
    main()
