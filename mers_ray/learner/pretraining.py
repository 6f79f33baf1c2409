"""A classifier of the pretraining classes, from which the stream starts. Its cost is no part of a run's."""

from dataclasses import replace

import torch

from mers_ray.budgeted.budget import BudgetSettings
from mers_ray.budgeted.corrections import NoCorrection
from mers_ray.budgeted.distillation import NoDistillation
from mers_ray.budgeted.samplers import Uniform
from mers_ray.common.randomness import seeded_globals
from mers_ray.data.pixels import Pixels
from mers_ray.data.scenario import PRETRAINING, Scenario
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.config import Recipe, RunConfig
from mers_ray.learner.naive import NaiveTrainer
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.training.networks import Backbone, Classifier, place, pretrained_head


def new_classifier(config: RunConfig, scenario: Scenario, classes: int, device: torch.device) -> Classifier:
    with seeded_globals(config.seed, "initial weights"):
        network = Classifier(Backbone(config.model, scenario.image_shape, config.train.precision == "bf16"), classes)
    place(network, device)
    return network


def pretraining_config(config: RunConfig) -> RunConfig:
    """Plain training, the same for every arm and budget. Without iterations, its budget is None."""
    budget = config.budget
    assert budget is not None
    iterations, micro_batch_size = budget.pretrain_iterations, budget.micro_batch_size
    return replace(
        config,
        train=config.train.model_copy(update={"lr": budget.pretrain_lr, "replay_batch_size": None}),
        budget=BudgetSettings(iterations=iterations, micro_batch_size=micro_batch_size) if iterations else None,
        recipe=Recipe(Uniform(), NoDistillation(), NoCorrection()),
        equal_compute=None,
    )


def pretrainer(config: RunConfig, scenario: Scenario, pixels: Pixels) -> NaiveTrainer:
    """Its network has timm's own rows for the classes, if the model knows them by name."""
    network = new_classifier(config, scenario, scenario.pretrain_classes, pixels.device)
    if rows := pretrained_head(config.model, scenario.class_names[: scenario.pretrain_classes]):
        network.head.load_state_dict(rows)
    return NaiveTrainer(pretraining_config(config), scenario, network, pixels)


def pretrain(config: RunConfig, scenario: Scenario, pixels: Pixels, stage: Checkpointer) -> dict[str, dict]:
    trainer = pretrainer(config, scenario, pixels)
    if trainer.budget:
        trainer.train(PRETRAINING, Buffer(), stage)
    return {"backbone": trainer.network.backbone.state_dict(), "head": trainer.network.head.state_dict()}


@torch.no_grad()
def start_from(pretrained: dict[str, dict], network: Classifier) -> None:
    network.backbone.load_state_dict(pretrained["backbone"])
    for name, rows in pretrained["head"].items():
        if (own := getattr(network.head, name)) is not None:  # a cosine head has no bias
            own[: len(rows)] = rows
    network.seen[: len(pretrained["head"]["weight"])] = True
