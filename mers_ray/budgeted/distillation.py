"""Distillation from the previous time step's model, on the logits of the classes that it knew."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity

from mers_ray.common.registry import Component, register
from mers_ray.training.networks import keep_classes


class Distillation(Component):
    section: ClassVar[str] = "distillation"


@register("none")
class NoDistillation(Distillation):
    pass


class TeacherLoss(Distillation):
    temperature: PositiveFloat = 2.0
    weight: NonNegativeFloat | None = None  # None is the loss's own rule

    def loss(self, student: Tensor, teacher: Tensor, old: Tensor, seen: Tensor) -> Tensor:
        """`old` and `seen` mask the classes from before this time step, and those up to it."""
        weight = self.default_weight(old.sum(), seen.sum()) if self.weight is None else self.weight
        student, teacher = (torch.where(old, logits, 0) / self.temperature for logits in (student, teacher))
        return weight * self.gaps(student, teacher, old).mean()

    def default_weight(self, old: Tensor, seen: Tensor) -> Tensor | float:
        """From the numbers of classes."""
        return 1.0

    def gaps(self, student: Tensor, teacher: Tensor, old: Tensor) -> Tensor:
        """One for each image. The logits are divided by the temperature, and 0 outside `old`."""
        raise NotImplementedError(f"the distillation '{self.name}' needs a gaps() method")


@register("bce")
class Bce(TeacherLoss):
    """As in iCaRL (Rebuffi et al., 2017)."""

    def gaps(self, student: Tensor, teacher: Tensor, old: Tensor) -> Tensor:
        losses = binary_cross_entropy_with_logits(student, teacher.sigmoid(), reduction="none")
        return (losses * old).sum(dim=1) / old.sum()


@register("cross_entropy")
class CrossEntropy(TeacherLoss):
    """As in BiC (Wu et al., 2019)."""

    def default_weight(self, old: Tensor, seen: Tensor) -> Tensor:
        return old / seen

    def gaps(self, student: Tensor, teacher: Tensor, old: Tensor) -> Tensor:
        return -(keep_classes(teacher, old).softmax(dim=1) * keep_classes(student, old).log_softmax(dim=1)).sum(dim=1)


@register("cosine")
class Cosine(TeacherLoss):
    """After LUCIR (Hou et al., 2019), on logits."""

    def default_weight(self, old: Tensor, seen: Tensor) -> Tensor:
        return ((seen - old) / old).sqrt().clamp(min=0.5)

    def gaps(self, student: Tensor, teacher: Tensor, old: Tensor) -> Tensor:
        return 1 - cosine_similarity(student, teacher, dim=1)


@register("mse")
class Mse(TeacherLoss):
    """As in DER (Buzzega et al., 2020)."""

    def default_weight(self, old: Tensor, seen: Tensor) -> float:
        return 0.5

    def gaps(self, student: Tensor, teacher: Tensor, old: Tensor) -> Tensor:
        return (student - teacher).square().sum(dim=1) / old.sum()
