"""Training the classifier that the stream starts from, on the pretraining classes. No run is charged its cost."""

from dataclasses import replace

from mers_ray.budgeted.budget import BudgetSettings
from mers_ray.budgeted.corrections import NoCorrection
from mers_ray.budgeted.distillation import NoDistillation
from mers_ray.budgeted.samplers import Uniform
from mers_ray.data.pixels import Pixels
from mers_ray.data.scenario import PRETRAINING, Scenario
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.buffer_policies import Balanced
from mers_ray.learner.config import RunConfig
from mers_ray.learner.learner import Learner, Weights
from mers_ray.learner.trainer import Trainer
from mers_ray.methods.naive import Naive
from mers_ray.store.checkpointer import Checkpointer


def pretraining_config(config: RunConfig) -> RunConfig:
    """Return a config for plain training, which all arms and budgets share. With 0 iterations, its budget is None."""
    budget = config.budget
    assert budget is not None
    iterations, micro_batch_size = budget.pretrain_iterations, budget.micro_batch_size
    plain = {"sampler": Uniform(), "distillation": NoDistillation(), "correction": NoCorrection()}
    return replace(
        config,
        train=config.train.model_copy(
            update={"lr": budget.pretrain_lr, "replay_batch_size": None, "evaluate_every": None}
        ),
        budget=BudgetSettings(iterations=iterations, micro_batch_size=micro_batch_size) if iterations else None,
        method=Naive().with_helpers(plain),
        selector=None,
        codec=None,
        buffer_policy=Balanced(name="balanced"),
        distillation=None,
        correction=None,
        equal_compute=None,
    )


def pretraining_learner(config: RunConfig, scenario: Scenario, pixels: Pixels) -> Learner:
    """Make the learner. If the model knows the classes by name, the head starts from the model's rows for them."""
    rows = config.model.pretrained_head(scenario.class_names[: scenario.pretrain_classes])
    start = {"head": rows} if rows else None
    return Learner(pretraining_config(config), scenario, pixels, scenario.pretrain_classes, start)


def pretrain(config: RunConfig, scenario: Scenario, pixels: Pixels, checkpointer: Checkpointer) -> Weights:
    learner = pretraining_learner(config, scenario, pixels)
    if learner.budget:
        Trainer(learner, PRETRAINING, Buffer()).train(checkpointer)
    return {"backbone": learner.network.backbone.state_dict(), "head": learner.network.head.state_dict()}
