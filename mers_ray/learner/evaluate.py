"""Accuracy after an episode, in percent, with one head and no task label."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mers_ray.common.randomness import seeded_globals
from mers_ray.common.state import fresh_copy
from mers_ray.data.pixels import to_float
from mers_ray.data.scenario import PRETRAINING, Scenario
from mers_ray.learner.learner import Learner
from mers_ray.learner.metrics import Evaluation
from mers_ray.store.records import EpisodeRecord
from mers_ray.training.inference import batches_of, evaluating
from mers_ray.training.state import require_finite


@dataclass(frozen=True)
class Tested:
    """The test images of some classes."""

    labels: np.ndarray
    hits: np.ndarray  # whether each was classified rightly
    scores: list[Tensor]  # in batches. Kept only if a metric needs them


def evaluate(learner: Learner, episode: int, outcome: EpisodeRecord, matrix: list[list[float]]) -> None:
    """Fills in the scores of `outcome`. `matrix` has the rows of the earlier episodes."""
    scenario = learner.scenario
    seen = scenario.classes(episode).stop
    if scenario.classes_recur:
        stream = [_test(learner, range(scenario.pretrain_classes, seen), seen)]
    else:
        stream = [_test(learner, scenario.classes(one), seen) for one in range(episode + 1)]
        outcome.accuracy = [_percent([tested]) for tested in stream]
    pretraining = [_test(learner, scenario.classes(PRETRAINING), seen)] if scenario.pretrain_classes else []

    if scenario.classes_recur or pretraining:
        outcome.pooled = {"stream": _percent(stream)}
    if pretraining:
        outcome.pooled |= {"pretraining": _percent(pretraining), "both": _percent(stream + pretraining)}
    if is_joint(scenario):  # so that it can be scored by the episodes of the runs that it is compared with
        outcome.class_hits = np.bincount(stream[0].labels[stream[0].hits], minlength=seen).tolist()
        outcome.class_tests = np.bincount(stream[0].labels, minlength=seen).tolist()
    if learner.config.metrics:
        outcome.metrics = _measure(learner, episode, pretraining + stream, [*matrix, outcome.accuracy])


def is_joint(scenario: Scenario) -> bool:
    return scenario.episodes == 1 and not scenario.classes_recur and not scenario.pretrain_classes


def _test(learner: Learner, classes: range, seen: int) -> Tested:
    scenario, network, method = learner.scenario, learner.network, learner.method
    indices = np.concatenate([scenario.test[label] for label in classes])
    labels = np.repeat(classes, [len(scenario.test[label]) for label in classes])
    predictions, kept = [], []
    with seeded_globals(learner.config.seed, "evaluation"), evaluating(network), evaluating(method.state):
        for images in batches_of(scenario.test_split.images, indices, learner.pixels.device):
            scores = method.predict(network, to_float(images))
            if scores.ndim != 2 or len(scores) != len(images) or scores.shape[1] < seen:
                raise ValueError(
                    f"predict() of the method '{method.name}' has to give {len(images)} images a score for each of "
                    f"{seen} classes, and gave the shape {tuple(scores.shape)}"
                )
            scores = scores[:, :seen].float()
            require_finite(scores.amax(dim=1))  # a score of −∞ only rules a class out
            predictions.append(scores.argmax(dim=1).cpu().numpy())
            if learner.config.metrics:
                kept.append(scores.cpu())
    return Tested(labels, np.concatenate(predictions) == labels, kept)


def _measure(learner: Learner, episode: int, tested: list[Tested], matrix: list[list[float]]) -> dict[str, float]:
    values = {}
    for metric in learner.config.metrics:
        evaluation = Evaluation(
            scores=torch.cat([batch for part in tested for batch in part.scores]),
            labels=torch.from_numpy(np.concatenate([part.labels for part in tested])),
            arrivals=torch.from_numpy(learner.scenario.class_arrivals(episode)),
            matrix=[list(row) for row in matrix],
            network=learner.network,
        )
        with seeded_globals(learner.config.seed, "metric"), evaluating(learner.network):
            value = float(fresh_copy(metric).measure(evaluation))
        if math.isfinite(value):  # NaN stands for no value, as forgetting has none after one episode
            values[metric.name] = value
    return values


def _percent(tested: list[Tested]) -> float:
    hits = np.concatenate([part.hits for part in tested])
    return 100 * int(hits.sum()) / len(hits)
