"""Everything that a run depends on, besides its data and the code."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mers_ray.budgeted.budget import BudgetSettings
from mers_ray.budgeted.corrections import Correction
from mers_ray.budgeted.distillation import Distillation
from mers_ray.budgeted.samplers import Sampler
from mers_ray.budgeted.scoring import ScoringSampler
from mers_ray.common.registry import Component
from mers_ray.common.settings import Settings
from mers_ray.data.base import Dataset
from mers_ray.embeddings.base import Embedding, SslSettings, Training
from mers_ray.methods.base import Method
from mers_ray.selectors.base import Selector
from mers_ray.training.networks import ModelSettings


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


REPLAY_SETTINGS = frozenset({"replay_batch_size", "joint_batch"})
EPOCH_SETTINGS = frozenset({"epochs", "lr_step", "lr_decay"})  # a budget takes their place


@dataclass(frozen=True)
class Recipe:
    """How the method `naive` spends its budget."""

    sampler: Sampler
    distillation: Distillation
    correction: Correction

    @property
    def uses_selector(self) -> bool:
        return isinstance(self.sampler, ScoringSampler) and self.sampler.uses_selector


@dataclass(frozen=True)
class RunConfig:
    data: Dataset
    model: ModelSettings
    train: TrainSettings
    method: Method
    selector: Selector | None  # None if nothing is ever selected
    embeddings: tuple[Embedding, ...]
    ssl: SslSettings | None
    buffer_size: int | Literal["all"]
    seed: int
    budget: BudgetSettings | None
    recipe: Recipe | None
    equal_compute: Embedding | None  # the run gets this embedding's cost as extra training
    settings: dict[str, Any]  # all of the above that the run uses, by dotted key

    @property
    def components(self) -> dict[str, Component]:
        """By their key in a sweep file."""
        parts: dict[str, Component | None] = {"data": self.data, "method": self.method, "selector": self.selector}
        parts |= {f"embeddings.{embedding.name}": embedding for embedding in self.embeddings}
        parts |= {**(vars(self.recipe) if self.recipe else {}), "equal_compute": self.equal_compute}
        return {key: part for key, part in parts.items() if part}

    @property
    def capacity(self) -> int:
        """The places that a selector has to fill."""
        return 0 if self.buffer_size == "all" else self.buffer_size

    @property
    def ssl_training(self) -> Training | None:
        return Training(self.model, self.ssl, self.train.precision == "bf16", self.data.flip) if self.ssl else None

    @property
    def replay_draws(self) -> tuple[int, ...]:
        if self.train.replay_batch_size is None:
            return ()
        return self.method.replay_draws(self.train.replay_batch_size)
