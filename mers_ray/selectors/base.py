"""What a selector is, and what it is told about a class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot, pad

from mers_ray.common.errors import SettingError, suggest
from mers_ray.common.state import Stateful
from mers_ray.selectors.space import Space
from mers_ray.training.inference import evaluating
from mers_ray.training.networks import Classifier

Ranking = Sequence[int] | np.ndarray | Tensor
Need = Literal["logits", "losses", "gradients", "buffer"]
NEEDS = ("logits", "losses", "gradients", "buffer")


@dataclass(frozen=True)
class ClassifierOutputs:
    """For some images, in eval mode."""

    needs: tuple[Need, ...]  # of the selector that they were computed for
    features: Tensor  # n × D
    logits: Tensor | None  # n × classes seen


@dataclass(frozen=True)
class Exemplars:
    """The buffer as it was before this selection."""

    features: Tensor  # m × D: today's classifier's, of unit length, in float64
    labels: Tensor  # m


@dataclass(frozen=True)
class Candidates:
    """The n images of one class."""

    size: int
    spaces: dict[str, Space]  # by embedding
    episode: dict[str, Space]  # the same embeddings, of the candidates of all classes
    rng: np.random.Generator
    scores: Tensor | None = None  # from the selector's `score_images`
    first_draw: Sequence[int] | None = None  # what the method has kept of this class during the episode
    used: dict[str, float] = field(default_factory=dict)  # values put here are recorded with the run
    label: int = 0  # classes are numbered in their order of arrival
    episode_labels: Tensor | None = None  # the class of each row of `episode`
    outputs: ClassifierOutputs | None = None
    exemplars: Exemplars | None = None

    @property
    def features(self) -> Tensor:
        """The unit-length embeddings side by side, one row for each image."""
        return torch.cat([space.vectors for space in self.spaces.values()], dim=1)

    @property
    def logits(self) -> Tensor:
        """n × classes seen."""
        return self._logits_for("logits")

    @property
    def losses(self) -> Tensor:
        """Each image's cross-entropy."""
        logits = self._logits_for("losses")
        return cross_entropy(logits, self._labels(logits), reduction="none")

    @property
    def gradients(self) -> Tensor:
        """Of each image's cross-entropy by a linear head's weights and bias: n × (classes seen × (D + 1)).

        That is the outer product of softmax(logits) − one_hot(label) with the features and a 1.
        """
        errors, inputs = self.gradient_factors
        return (errors[:, :, None] * inputs[:, None, :]).flatten(1)

    @property
    def gradient_factors(self) -> tuple[Tensor, Tensor]:
        """The two sides of that product: n × classes seen, and n × (D + 1)."""
        logits = self._logits_for("gradients")
        errors = logits.softmax(dim=1) - one_hot(self._labels(logits), logits.shape[1])
        inputs = pad(self._outputs_for("gradients").features.double(), (0, 1), value=1)
        return errors, inputs

    @property
    def buffer(self) -> Exemplars:
        self._outputs_for("buffer")
        assert self.exemplars is not None
        return self.exemplars

    @property
    def classifier_features(self) -> Tensor:
        """n × D, in the form of `buffer.features`, whatever the run's embeddings are."""
        return normalize(self._outputs_for("buffer").features.double(), dim=1)

    def _outputs_for(self, need: Need) -> ClassifierOutputs:
        if self.outputs is None or need not in self.outputs.needs:
            raise LookupError(f"add '{need}' to the selector's `needs` to get that from its candidates")
        return self.outputs

    def _logits_for(self, need: Need) -> Tensor:
        logits = self._outputs_for(need).logits
        assert logits is not None
        return logits.double()

    def _labels(self, like: Tensor) -> Tensor:
        return torch.full((self.size,), self.label, device=like.device)


class Selector(Stateful):
    """It ranks one class at a time, in the order of arrival. What it has to remember goes into `self.state`."""

    section: ClassVar[str] = "selector"
    uses_embeddings: ClassVar[bool] = True
    needs: ClassVar[tuple[Need, ...]] = ()  # each is computed only if it is listed here, and counts in the run's cost
    ranks_old_classes: ClassVar[bool] = False  # then it also ranks each old class's exemplars, after every episode

    def setup(self) -> None:
        """Once for each run. Give `self.state` its first values here."""

    def rank(self, candidates: Candidates, budget: int) -> Ranking:
        """`budget` distinct indices, best first: a shrinking buffer keeps the head. 1 ≤ budget ≤ size."""
        raise NotImplementedError(f"the selector '{self.name}' needs a rank() method")

    def score_images(
        self, images: Tensor, classify: Callable[[Tensor], Tensor], rng: np.random.Generator
    ) -> Tensor | None:
        """For a selector that has to see the images: a score for each uint8 image. They may come in parts.

        `classify` maps such images to logits. This runs with the trial, and `rank` in the shared actor.
        """
        return None

    @property
    def scores_images(self) -> bool:
        return type(self).score_images is not Selector.score_images

    def check_needs(self) -> None:
        for need in [self.needs] if isinstance(self.needs, str) else self.needs:
            if need not in NEEDS or isinstance(self.needs, str):
                problem = (
                    f"write the `needs` of '{self.name}' as a tuple, such as (\"losses\",), and not {self.needs!r}."
                )
                raise SettingError("selector", f"{problem} {suggest(need, NEEDS)}")

    def started(self, device: torch.device | None = None) -> Self:
        """A copy of its own for a run, with its first state."""
        own = self.for_run(device)
        own.state.finish_setup()  # its state travels to the actor as plain values, so it can have no modules
        own.setup()
        return own


def classifier_outputs(network: Classifier, features: Tensor, needs: tuple[Need, ...]) -> ClassifierOutputs:
    logits = None
    if {"logits", "losses", "gradients"}.intersection(needs):
        with evaluating(network):
            logits = network.classify(features)[:, network.seen]
    return ClassifierOutputs(needs, features, logits)
