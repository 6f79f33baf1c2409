"""What a computation costs, by torch's FLOP counter: convolutions and matrix products."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mers_ray.data.augment import to_float
from mers_ray.training.inference import evaluating, infer


@dataclass(frozen=True)
class Cost:
    forward: int
    backward: int

    @property
    def total(self) -> int:
        return self.forward + self.backward


def count_flops(compute: Callable[[], object]) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        compute()
    return counter.get_total_flops()


def count_cost(losses: Iterable[Tensor]) -> Cost:
    """Of making the losses, which have to be lazy, and of their gradients."""
    backward: list[int] = []
    total = count_flops(lambda: backward.extend(count_flops(loss.backward) for loss in losses))
    return Cost(total - sum(backward), sum(backward))


def image_cost(network: nn.Module, image: Tensor) -> Cost:
    """Of a training pass for one uint8 image. It leaves no mark."""
    with evaluating(network), torch.enable_grad():
        cost = count_cost(network(pixels).sum() for pixels in [to_float(image)])
    network.zero_grad()
    return cost


def inference_flops(network: nn.Module, images: Tensor) -> int:
    return count_flops(lambda: infer(network, images[:1])) * len(images)
