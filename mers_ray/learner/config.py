"""Everything that a run depends on, besides its data and the code."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mers_ray.common.registry import Component
from mers_ray.common.settings import Settings
from mers_ray.data.base import Dataset
from mers_ray.embeddings.base import Embedding, SslSettings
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


@dataclass(frozen=True)
class RunConfig:
    data: Dataset
    model: ModelSettings
    train: TrainSettings
    method: Method
    selector: Selector | None  # None if nothing is ever replayed
    embeddings: tuple[Embedding, ...]
    ssl: SslSettings | None
    buffer_size: int
    seed: int
    settings: dict[str, Any]  # all of the above that the run uses, by dotted key

    @property
    def components(self) -> dict[str, Component]:
        """By their key in a sweep file."""
        selector = {"selector": self.selector} if self.selector else {}
        embeddings = {f"embeddings.{embedding.name}": embedding for embedding in self.embeddings}
        return {"data": self.data, "method": self.method, **selector, **embeddings}

    @property
    def replay_draws(self) -> tuple[int, ...]:
        if self.train.replay_batch_size is None:
            return ()
        return self.method.replay_draws(self.train.replay_batch_size)
