"""Forward passes that leave a network as it was, and the cost of a computation in FLOPs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from mers_ray.data.augment import to_float

PIXELS_PER_BATCH = 128 * 32 * 32
SMALLEST_BATCH = 16


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def infer(
    network: nn.Module, images: Tensor, batch_size: int | None = None, progress: Callable[[float], None] | None = None
) -> Tensor:
    """The outputs for unaugmented uint8 images, in eval mode."""
    batches = images.split(batch_size or max(SMALLEST_BATCH, PIXELS_PER_BATCH // (images.shape[1] * images.shape[2])))
    outputs = []
    with evaluating(network):
        for batch in batches:
            outputs.append(network(to_float(batch)))
            if progress:
                progress(len(outputs) / len(batches))
    return torch.cat(outputs)


def count_flops(compute: Callable[[], object]) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        compute()
    return counter.get_total_flops()


def inference_flops(network: nn.Module, images: Tensor) -> int:
    return count_flops(lambda: infer(network, images[:1])) * len(images)
