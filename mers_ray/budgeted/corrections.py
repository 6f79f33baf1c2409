"""Last-layer corrections, against the classifier's leaning towards the newest classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize

from mers_ray.common.registry import Component, register
from mers_ray.data.scenario import by_class
from mers_ray.training.networks import Classifier, keep_classes

LARGEST_SCALE = 10.0  # and its inverse the smallest: a classifier at chance would be scaled to nothing


@dataclass(frozen=True)
class Validation:
    logits: Tensor  # of the classes seen, in float64
    labels: Tensor


class Correction(Component):
    section: ClassVar[str] = "correction"
    needs_class_stream: ClassVar[bool] = False

    def adapt(self, network: Classifier) -> None:
        """Change the network before any training."""

    def loss(self, logits: Tensor, labels: Tensor, is_new: Tensor, present: Tensor) -> Tensor:
        """`is_new` marks the batch's images from this time step, and `present` masks that step's classes."""
        return cross_entropy(logits, labels)

    def correct(self, head: nn.Linear, new: range, validate: Callable[[], Validation]) -> None:
        """After a time step's training, without gradients. `new` are the classes that first came in it."""


class Fitted(Correction):
    """It may call `validate`, whose images are not trained on."""

    validation_per_class: PositiveInt = 10

    def applies(self, new: range) -> bool:
        return True


@register("none")
class NoCorrection(Correction):
    pass


@register("ace")
class Ace(Correction):
    """Caccia et al. (2022): the time step's own images compete only among that step's classes."""

    weight: Annotated[float, Field(gt=0, le=1)] = 0.5

    def loss(self, logits: Tensor, labels: Tensor, is_new: Tensor, present: Tensor) -> Tensor:
        asymmetric = cross_entropy(keep_classes(logits, present | ~is_new[:, None]), labels)
        # Only the plain part lets new classes win against old ones, as their place in ER-ACE's buffer does.
        return self.weight * asymmetric + (1 - self.weight) * cross_entropy(logits, labels)


class CosineHead(nn.Linear):
    def __init__(self, like: nn.Linear, scale: float) -> None:
        super().__init__(like.in_features, like.out_features, bias=False)
        self.weight, self.scale = like.weight, nn.Parameter(torch.tensor(scale))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * linear(normalize(features, dim=1), normalize(self.weight, dim=1))


@register("cosine_head")
class Cosine(Correction):
    """Hou et al. (2019): a logit is a learned scale times the cosine between the features and the class's row."""

    scale: PositiveFloat = 16.0

    def adapt(self, network: Classifier) -> None:
        network.head = CosineHead(network.head, self.scale)


@register("head_only")
class HeadOnly(Correction):
    def adapt(self, network: Classifier) -> None:
        network.backbone.freeze()


@register("weight_aligning")
class WeightAligning(Correction):
    """Zhao et al. (2020): scale the new classes' rows to the old rows' mean norm."""

    needs_class_stream: ClassVar[bool] = True

    def correct(self, head: nn.Linear, new: range, validate: Callable[[], Validation]) -> None:
        if new.start:
            norms = head.weight.norm(dim=1)
            _rescale(head, new, float(norms[: new.start].mean() / norms[new].mean()))


@register("bic")
class Bic(Fitted):
    """Wu et al. (2019): one scale and one shift for the new classes' logits."""

    needs_class_stream: ClassVar[bool] = True

    def applies(self, new: range) -> bool:
        return new.start > 0

    def correct(self, head: nn.Linear, new: range, validate: Callable[[], Validation]) -> None:
        _rescale(head, new, *best_scale_and_shift(validate(), new))


@register("temperature")
class Temperature(Fitted):
    """Guo et al. (2017). It changes no prediction, only the head that the next time step starts from."""

    def correct(self, head: nn.Linear, new: range, validate: Callable[[], Validation]) -> None:
        seen = range(new.stop)
        _rescale(head, seen, best_scale_and_shift(validate(), seen)[0])  # a shift of all logits has no effect


def hold_out(labels: np.ndarray, priorities: np.ndarray, most: int) -> np.ndarray:
    """Positions of equally many images of each class: half of the smallest at most, and never a class's only one."""
    classes = by_class(labels, np.unique(labels).tolist())
    count = min(most, max(1, min(map(len, classes)) // 2))
    return np.concatenate([c[np.argsort(priorities[c])[: min(count, len(c) - 1)]] for c in classes])


def best_scale_and_shift(validation: Validation, classes: range) -> tuple[float, float]:
    """For the logits of `classes`, by cross-entropy."""
    from scipy.optimize import minimize

    logits, labels = validation.logits, validation.labels
    changed = torch.isin(torch.arange(logits.shape[1]), torch.tensor(classes))

    @torch.enable_grad()
    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        corrected = torch.where(changed, point[0].exp() * logits + point[1], logits)
        # Smoothed as in Platt's scaling: if every image were right, the best scale would be infinite.
        loss = cross_entropy(corrected, labels, label_smoothing=1 / (len(labels) + 1))
        return loss.item(), torch.autograd.grad(loss, point)[0].numpy()

    bounds = [(-math.log(LARGEST_SCALE), math.log(LARGEST_SCALE)), (None, None)]
    log_scale, shift = minimize(loss_and_gradient, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds).x
    return math.exp(log_scale), float(shift)


def _rescale(head: nn.Linear, classes: range, scale: float, shift: float = 0.0) -> None:
    rows = slice(classes.start, classes.stop)
    head.weight[rows] *= scale
    head.bias[rows] = scale * head.bias[rows] + shift
