"""What an embedding is, and what it may look at."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from mers_ray.common.registry import Component
from mers_ray.common.settings import Settings
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.training.flops import inference_flops
from mers_ray.training.inference import infer
from mers_ray.training.models import Model
from mers_ray.training.networks import Classifier


class SslSettings(Settings):
    """What all self-supervised embeddings have in common. The defaults are solo-learn's CIFAR recipe."""

    epochs: PositiveInt = 1000
    batch_size: Annotated[int, Field(ge=2)] = 256
    warmup_epochs: NonNegativeInt | None = None
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    trust: PositiveFloat = 0.02
    weight_decay: NonNegativeFloat = 1e-4


@dataclass(frozen=True)
class Training:
    """What it takes to train a network like the run's classifier."""

    model: Model
    ssl: SslSettings
    bf16: bool
    flip: bool


@dataclass
class EmbeddingContext:
    """Holds only what the embedding `needs`, so that its stored result cannot depend on anything else."""

    given: dict[str, Any] = field(default_factory=dict)
    checkpointer: Checkpointer = field(default_factory=Checkpointer)
    flops: int = 0

    @property
    def classifier(self) -> Classifier:
        return self._get("classifier")

    @property
    def seed(self) -> int:
        """Derived from the run's seed and the episode."""
        return self._get("seed")

    @property
    def training(self) -> Training:
        return self._get("training")

    def features(self, network: nn.Module, images: Tensor, batch_size: int | None = None) -> Tensor:
        """Run a network over the images in batches and in eval mode, and count the cost."""
        self.flops += inference_flops(network, images)
        return infer(network, images, batch_size, None if "training" in self.given else self.checkpointer.report)

    def _get(self, need: str) -> Any:
        if need not in self.given:
            raise LookupError(f"add '{need}' to the embedding's `needs` to use context.{need}")
        return self.given[need]


class Embedding(Component):
    """Unless it needs the classifier, it is computed once for an episode's images and shared by all runs."""

    section: ClassVar[str] = "embeddings"
    needs: ClassVar[tuple[Literal["classifier", "seed", "training"], ...]] = ()
    each_image_alone: ClassVar[bool] = False  # then images that stream from disk may come a part at a time

    def embed(self, images: Tensor, context: EmbeddingContext) -> Tensor:
        """One vector for each of the episode's training images, which are uint8, N × H × W × C."""
        raise NotImplementedError(f"the embedding '{self.name}' needs an embed() method")

    def cost(self, example: Tensor, count: int, training: Training) -> int:
        """For `equal_compute`: the FLOPs of `embed` for `count` images like `example`, without doing it."""
        raise NotImplementedError(f"the embedding '{self.name}' needs a cost() method")
