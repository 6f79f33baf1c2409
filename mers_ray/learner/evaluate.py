"""Accuracy after an episode, in percent, with one head and no task label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from mers_ray.data.pixels import Images
from mers_ray.data.scenario import PRETRAINING, Scenario
from mers_ray.training.fit import DivergedError
from mers_ray.training.inference import batches_of, infer
from mers_ray.training.networks import Classifier


def evaluate(network: Classifier, scenario: Scenario, latest: int) -> dict[str, Any]:
    """The record's `accuracy`, which is a row of the matrix, and its `pooled`."""
    if scenario.classes_recur:
        row = []
        hits = {"stream": _hits(network, scenario, range(scenario.pretrain_classes, scenario.classes(latest).stop))}
    else:
        row = [_hits(network, scenario, scenario.classes(episode)) for episode in range(latest + 1)]
        hits = {"stream": np.concatenate(row)} if scenario.pretrain_classes else {}
    if scenario.pretrain_classes:
        hits["pretraining"] = _hits(network, scenario, scenario.classes(PRETRAINING))
        hits["both"] = np.concatenate(list(hits.values()))
    scores = {"accuracy": list(map(_percent, row)), "pooled": {name: _percent(part) for name, part in hits.items()}}
    if is_joint(scenario):  # so that it can be scored by the episodes of the runs that it is compared with
        tests = [len(indices) for indices in scenario.test]
        by_class = np.split(row[0], np.cumsum(tests)[:-1])
        return scores | {"class_hits": [int(part.sum()) for part in by_class], "class_tests": tests}
    return scores


def is_joint(scenario: Scenario) -> bool:
    return scenario.episodes == 1 and not scenario.classes_recur and not scenario.pretrain_classes


def finite_logits(network: Classifier, images: Images, indices: np.ndarray) -> Iterator[Tensor]:
    """A batch at a time."""
    for batch in batches_of(images, indices, network.seen.device):
        if not (logits := infer(network, batch)).isfinite().all():
            raise DivergedError("the classifier's outputs are not finite. Lower the learning rate.")
        yield logits


def _hits(network: Classifier, scenario: Scenario, classes: range) -> np.ndarray:
    """For each test image of the classes, whether it is classified rightly."""
    indices = np.concatenate([scenario.test[c] for c in classes])
    batches = finite_logits(network, scenario.test_split.images, indices)
    predictions = np.concatenate([logits.argmax(dim=1).cpu().numpy() for logits in batches])
    return predictions == np.repeat(classes, [len(scenario.test[c]) for c in classes])


def _percent(hits: np.ndarray) -> float:
    return 100 * int(hits.sum()) / len(hits)
