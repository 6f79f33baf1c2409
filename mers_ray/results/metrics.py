"""Metrics, in percent, of the accuracy matrix: `matrix[t][j]` is episode j's test set after episode t."""

from collections.abc import Sequence
from statistics import fmean

from mers_ray.store.records import RunRecord

Matrix = Sequence[Sequence[float]]


def average_accuracies(matrix: Matrix) -> list[float]:
    return [fmean(row) for row in matrix]


def forgetting(matrix: Matrix) -> float:
    """The mean drop from each earlier episode's best accuracy to its last. 0 for one episode."""
    *earlier, last = matrix
    return fmean([max(row[j] for row in earlier[j:]) - last[j] for j in range(len(earlier))] or [0])


def final_metrics(record: RunRecord) -> dict[str, float]:
    episodes = record.episodes
    matrix = [episode.accuracy for episode in episodes]
    averages = average_accuracies(matrix)
    return {
        "faa": averages[-1],
        "aaa": fmean(averages),
        "forgetting": forgetting(matrix),
        "train_seconds": round(sum(episode.train_seconds for episode in episodes), 3),
        "ssl_seconds": round(sum(episode.ssl_seconds for episode in episodes), 3),
        "select_seconds": round(sum(episode.select_seconds for episode in episodes), 3),
        "flops": sum(episode.train_flops + episode.ssl_flops + episode.select_flops for episode in episodes),
    }


def search_scores(matrix: Matrix, metric: str) -> list[float]:
    """After each episode, what `faa` or `aaa` would be if the run ended there."""
    averages = average_accuracies(matrix)
    return averages if metric == "faa" else [fmean(averages[: t + 1]) for t in range(len(averages))]
