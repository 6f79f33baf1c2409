"""What became of a run. results.csv, the terminal, the report and MLflow all show this."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from mers_ray.results.metrics import average_accuracies, final_metrics
from mers_ray.store.records import RunRecord

CONDITIONS = ("precision", "threads", "device", "torch")
PROVENANCE = (*CONDITIONS, "scored_episodes", "adopted")
SEPARATOR = "; "  # a device's name may hold spaces, and torch's version a plus


class Outcome(BaseModel):
    """A run that diverged has `failed`. Only a finished run has the fields from `metrics` on."""

    status: Literal["finished", "failed", "missing"] = "missing"
    failure: str = ""
    diverged: bool = False
    metrics: dict[str, int | float] = {}
    curve: list[float] | None = None  # the average accuracy after each episode
    step_curve: list[tuple[int, float]] | None = None  # under `train.evaluate_every`: steps, and that accuracy
    matrix: list[list[float]] | None = None  # None if classes recur
    conditions: dict[str, list[str]] = {}  # a resumed run may have had several values of each
    adopted: list[str] = []  # the changed parts that `--adopt` accepted
    # These three are for joint training alone.
    class_hits: list[int] = []
    class_tests: list[int] = []
    scored_episodes: int | None = None  # if its accuracy is a mean over the episodes of other runs, how many

    def provenance(self) -> dict[str, Any]:
        """The columns that say how the numbers came about. They are empty where there is nothing to say."""
        columns: dict[str, Any] = {key: SEPARATOR.join(self.conditions.get(key, [])) for key in CONDITIONS}
        columns["scored_episodes"] = self.scored_episodes or ""
        columns["adopted"] = SEPARATOR.join(self.adopted)
        return columns


def finished_outcome(record: RunRecord, adopted: Iterable[str] = (), scored_episodes: int | None = None) -> Outcome:
    """`adopted` has the parts that the sweep accepted for this run, besides those that its record names."""
    last = record.episodes[-1]
    return Outcome(
        status="finished",
        metrics=final_metrics(record),
        curve=average_accuracies(record.episodes),
        step_curve=[point for episode in record.episodes for point in episode.accuracy_by_step] or None,
        matrix=[episode.accuracy for episode in record.episodes] if last.accuracy else None,
        conditions={key: sorted(values) for key, values in record.conditions.items()},
        adopted=sorted({*adopted, *record.adopted}),
        class_hits=last.class_hits,
        class_tests=last.class_tests,
        scored_episodes=scored_episodes,
    )
