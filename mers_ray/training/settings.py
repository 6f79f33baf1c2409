"""The settings under `train`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mers_ray.common.settings import Settings


class TrainSettings(Settings):
    """The planner replaces `None` and `auto`, so a run always has real values."""

    epochs: PositiveInt = 100
    batch_size: PositiveInt = 10
    replay_batch_size: PositiveInt | None = None
    lr: PositiveFloat | None = None
    lr_step: PositiveInt = 66
    lr_decay: PositiveFloat = 0.3
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    nesterov: bool = True
    weight_decay: NonNegativeFloat = 2e-4
    joint_batch: bool = True
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    deterministic: bool = False
    evaluate_every: PositiveInt | None = None  # steps, counted over the whole run


REPLAY_SETTINGS = frozenset({"replay_batch_size", "joint_batch"})
EPOCH_SETTINGS = frozenset({"epochs", "lr_step", "lr_decay"})  # a budget takes their place
