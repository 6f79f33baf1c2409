"""What a computation costs, by torch's FLOP counter: convolutions and matrix products."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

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

    formulas = {torch.ops.aten.convolution_backward: _convolution_backward_flops}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        compute()
    return counter.get_total_flops()


def _convolution_backward_flops(
    output_shape: Sequence[int], input_shape: Sequence[int], weight_shape: Sequence[int], *options: Any, **_others: Any
) -> int:
    """The gradients of the input and of the weights each cost one forward pass.

    torch's own formula counts the weights' gradient of a grouped convolution as if there were no groups.
    """
    _bias, _stride, _padding, _dilation, is_transposed, _output_padding, _groups, is_wanted = options
    batch_size, _channels, *sides = input_shape if is_transposed else output_shape
    forward = 2 * batch_size * math.prod(sides) * math.prod(weight_shape)
    wants_input, wants_weights, _wants_bias = is_wanted
    return forward * (wants_input + wants_weights)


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
