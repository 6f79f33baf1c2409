"""Fixed bugs that affected only some runs. A fix enters the ids of those runs, and all others keep their results."""

from collections.abc import Callable
from dataclasses import dataclass

from mers_ray.data.scenario import Scenario
from mers_ray.jobs.parts import model_convolutions
from mers_ray.learner.config import RunConfig
from mers_ray.learner.evaluate import is_joint
from mers_ray.methods.naive import Naive


@dataclass(frozen=True)
class Fix:
    fault: str  # for the user: what is wrong with the earlier result
    reaches: Callable[[RunConfig, Scenario], bool]
    shared_work: tuple[str, ...] = ()  # the kinds that it affects too: `first episode`, `pretraining` or `ssl`


def _reranks_stored_logits(config: RunConfig, scenario: Scenario) -> bool:
    # Classes are ranked again after the second episode, and the third is the first to replay the outcome.
    return config.method.stores_logits and config.selects_exemplars and scenario.classes_recur and scenario.episodes > 2


def _has_grouped_convolutions(config: RunConfig, scenario: Scenario) -> bool:
    return model_convolutions(config.model, scenario.image_shape).has_groups


def _is_joint_on_unequal_tests(config: RunConfig, scenario: Scenario) -> bool:
    return is_joint(scenario) and len(set(map(len, scenario.test))) > 1


def _draws_nothing_from_the_buffer(config: RunConfig, scenario: Scenario) -> bool:
    return config.method.trains_without_replay and not isinstance(config.method, Naive)


FIXES = {
    "fix.stored_logits": Fix(
        "where classes recur, 0.2.0 overwrote the stored logits of exemplars in each episode", _reranks_stored_logits
    ),
    "fix.grouped_flops": Fix(
        "0.2.0 counted too many FLOPs for training grouped convolutions",
        _has_grouped_convolutions,
        ("first episode", "ssl"),
    ),
    "fix.joint_scores": Fix(
        "0.2.0 scored joint training in a way that unequal test sets made unfair to the other runs",
        _is_joint_on_unequal_tests,
    ),
    "fix.loss_without_replay": Fix(
        "0.2.0 never called the loss of a method that draws nothing from the buffer", _draws_nothing_from_the_buffer
    ),
}
