"""Computing one embedding of an episode's training images, from nothing but what it declares."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mers_ray.common.randomness import derive_seed, seeded_globals
from mers_ray.data.pixels import Pixels
from mers_ray.embeddings.base import Embedding, EmbeddingContext, Training
from mers_ray.store.checkpointer import Checkpointer


class EmbeddingError(ValueError):
    """An embedding returned something that is not a vector for each image."""


def embedding_inputs(embedding: Embedding, seed: int, episode: int, training: Training | None) -> dict[str, Any]:
    offered = {"seed": derive_seed(seed, "embedding", episode), "training": training}
    return {need: offered[need] for need in embedding.needs if need in offered}


def compute_embedding(
    embedding: Embedding, pixels: Pixels, indices: np.ndarray, given: dict[str, Any], stage: Checkpointer
) -> dict[str, Any]:
    context = EmbeddingContext(given, stage)
    with seeded_globals(given.get("seed", 0), "embedding"):
        chunks = pixels.chunks(indices) if embedding.each_image_alone else [pixels[indices]]
        vectors = torch.cat([_checked(embedding, images, embedding.embed(images, context)) for images in chunks])
    return {"vectors": normalize(vectors, dim=1), "flops": context.flops}


def _checked(embedding: Embedding, images: Tensor, returned: object) -> Tensor:
    vectors = torch.as_tensor(returned).detach().float().cpu()
    if vectors.ndim != 2 or len(vectors) != len(images):
        raise EmbeddingError(
            f"the embedding '{embedding.name}' returned shape {tuple(vectors.shape)} for {len(images)} images"
        )
    if not vectors.isfinite().all():
        raise EmbeddingError(f"the embedding '{embedding.name}' returned NaN or infinity")
    return vectors
