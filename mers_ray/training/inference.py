"""Forward passes that leave a network as it was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from mers_ray.data.pixels import Images, to_float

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


def inference_batch_size(shape: tuple[int, ...]) -> int:
    return max(SMALLEST_BATCH, PIXELS_PER_BATCH // (shape[1] * shape[2]))


def batches_of(images: Images, indices: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """The images, in parts of the size that `infer` takes at once."""
    size = inference_batch_size(images.shape)
    for start in range(0, len(indices), size):
        yield torch.from_numpy(images[indices[start : start + size]]).to(device)


def infer(
    network: nn.Module, images: Tensor, batch_size: int | None = None, progress: Callable[[float], None] | None = None
) -> Tensor:
    """The outputs for unaugmented uint8 images, in eval mode."""
    batches = images.split(batch_size or inference_batch_size(images.shape))
    outputs = []
    with evaluating(network):
        for batch in batches:
            outputs.append(network(to_float(batch)))
            if progress:
                progress(len(outputs) / len(batches))
    return torch.cat(outputs)
