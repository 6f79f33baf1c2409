"""Metrics, in percent, of the accuracy matrix: `matrix[t][j]` is episode j's test set after episode t."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from mers_ray.store.records import EpisodeRecord, RunRecord

SECONDS = ("train_seconds", "ssl_seconds", "select_seconds")
FLOPS = ("train_flops", "ssl_flops", "select_flops")
# These came after plug-in metrics. So a plug-in may have one of these names, and that one then has the column.
LATER_METRICS = ("task_faa", "bwt", "pooled_faa", "pooled_aaa")
METRICS = (
    "faa",
    "aaa",
    "forgetting",
    *SECONDS,
    "flops",
    *FLOPS,
    "iterations",
    "stored_bytes",
    "faa_pretraining",
    "faa_stream",
    *LATER_METRICS,
)
Matrix = Sequence[Sequence[float]]


def average_accuracies(episodes: Sequence[EpisodeRecord]) -> list[float]:
    return [episode.average_accuracy for episode in episodes]


def forgetting(matrix: Matrix) -> float:
    """The mean drop from each earlier episode's best accuracy to its last. 0 for one episode."""
    *earlier, last = matrix
    return fmean([max(row[j] for row in earlier[j:]) - last[j] for j in range(len(earlier))] or [0])


def backward_transfer(matrix: Matrix) -> float:
    """The mean change from each earlier episode's accuracy just after it to its last. 0 for one episode."""
    *earlier, last = matrix
    return fmean([last[j] - row[j] for j, row in enumerate(earlier)] or [0])


def final_metrics(record: RunRecord) -> dict[str, float]:
    """Without those that the run does not have, such as forgetting where classes recur."""
    episodes, last = record.episodes, record.episodes[-1]
    averages = average_accuracies(episodes)
    metrics = {"faa": averages[-1], "aaa": fmean(averages)}
    if last.accuracy:
        matrix = [episode.accuracy for episode in episodes]
        metrics |= {"forgetting": forgetting(matrix), "bwt": backward_transfer(matrix)}
    if last.task_accuracy:
        metrics["task_faa"] = fmean(last.task_accuracy)
    if len(set(last.test_sizes)) > 1 and not last.pooled:  # otherwise they would equal `faa` and `aaa`
        pooled = [fmean(episode.accuracy, last.test_sizes[: len(episode.accuracy)]) for episode in episodes]
        metrics |= {"pooled_faa": pooled[-1], "pooled_aaa": fmean(pooled)}
    if "pretraining" in last.pooled:
        metrics |= {f"faa_{part}": last.pooled[part] for part in ("pretraining", "stream")}
    metrics |= {key: round(sum(getattr(episode, key) for episode in episodes), 3) for key in (*SECONDS, *FLOPS)}
    metrics["flops"] = sum(metrics[key] for key in FLOPS)
    if last.iterations is not None:
        metrics["iterations"] = sum(episode.iterations or 0 for episode in episodes)
        metrics["stored_bytes"] = max(episode.stored_bytes or 0 for episode in episodes)
    own = own_metrics([record.settings])
    return {key: value for key, value in metrics.items() if key not in own} | last.metrics


def own_metrics(runs: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names of the plug-ins' metrics, from the runs' settings."""
    return sorted({name for settings in runs if "metrics" in settings for name in settings["metrics"].split("+")})


def search_scores(episodes: Sequence[EpisodeRecord], metric: str) -> list[float]:
    """After each episode, what `faa` or `aaa` would be if the run ended there."""
    averages = average_accuracies(episodes)
    return averages if metric == "faa" else [fmean(averages[: t + 1]) for t in range(len(averages))]
