"""Metrics of your own: the components that `metrics` lists. Accuracy and forgetting are in `results/metrics.py`."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from mers_ray.common.registry import Component
from mers_ray.training.networks import Classifier


@dataclass(frozen=True)
class Evaluation:
    """After an episode, for the N test images of all classes seen. The tensors are on the CPU."""

    scores: Tensor  # N × classes seen: the logits, unless the method has its own `predict`
    labels: Tensor  # N
    arrivals: Tensor  # for each class seen, the episode in which it first came, from 0
    matrix: list[list[float]]  # the accuracy matrix so far, in percent. Its rows are empty if classes recur
    network: Classifier


class Metric(Component):
    section: ClassVar[str] = "metrics"
    higher_is_better: ClassVar[bool] = True

    def measure(self, evaluation: Evaluation) -> float:
        """It is recorded after each episode. The last value is the run's result."""
        raise NotImplementedError(f"the metric '{self.name}' needs a measure() method")
