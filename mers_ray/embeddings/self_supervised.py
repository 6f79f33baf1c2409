"""Training a network from scratch on two views of each of an episode's images."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from mers_ray.common.randomness import stream
from mers_ray.data.augment import to_float
from mers_ray.embeddings.base import Embedding, EmbeddingContext, SslSettings, Training
from mers_ray.embeddings.views import ViewRecipe, draw_views, make_views
from mers_ray.training.fit import Fitter, Schedule
from mers_ray.training.flops import inference_flops
from mers_ray.training.networks import Backbone, autocast, place
from mers_ray.training.optimizer import Lars
from mers_ray.training.sampling import epoch_batches, steps_per_epoch

Probability = Annotated[float, Field(ge=0, le=1)]
AreaShare = Annotated[float, Field(gt=0, le=1)]
Jitter = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
REFERENCE_BATCH = 256


class SelfSupervised(Embedding):
    """A subclass gives the projector and the loss. The embedding is the backbone's output."""

    needs = ("seed", "training")

    lr: PositiveFloat = 0.4  # at batch 256; it scales with the batch
    crop_scale: AreaShare = 0.08
    jitter: Jitter = (0.8, 0.8, 0.8, 0.2)
    grey: Probability = 0.2
    blur: Probability = 0.5
    solarize: Probability = 0.0

    def projector(self, width: int) -> nn.Module:
        raise NotImplementedError(f"the embedding '{self.name}' needs a projector() method")

    def loss(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError(f"the embedding '{self.name}' needs a loss() method")

    def embed(self, images: Tensor, context: EmbeddingContext) -> Tensor:
        return context.features(self.train(images, context), images)

    def train(self, images: Tensor, context: EmbeddingContext) -> nn.Module:
        backbone, fitter = self.fitter(images, context.training)
        context.flops += fitter.fit(self.schedule(images, context.training, context.seed), context.stage)
        return backbone

    def cost(self, example: Tensor, count: int, training: Training) -> int:
        images = example.expand(count, -1, -1, -1)
        (backbone, fitter), schedule = self.fitter(images, training), self.schedule(images, training, 0)
        return fitter.step_cost(schedule.example()[0]).total * schedule.steps + inference_flops(backbone, images)

    def fitter(self, images: Tensor, training: Training) -> tuple[Backbone, Fitter]:
        from_scratch = training.model.model_copy(update={"pretrained": False})
        backbone = Backbone(from_scratch, tuple(images.shape[1:]), training.bf16)
        projector = self.projector(backbone.width)
        network = nn.ModuleList([backbone, projector])
        place(network, images.device)

        def loss(draws: Tensor) -> Tensor:
            views = make_views(to_float(images[draws[:, 0].long()]), draws[:, 1:].float())
            projections = []
            for view in views.chunk(2):  # each view has its own BatchNorm statistics, as in solo-learn
                features = backbone(view)
                with autocast(features, training.bf16):
                    projections.append(projector(features).float())
            return self.loss(*projections)

        ssl = training.ssl
        return backbone, Fitter(network, Lars(network, ssl.momentum, ssl.weight_decay, ssl.trust), loss)

    def schedule(self, images: Tensor, training: Training, seed: int) -> Schedule:
        count, height, width, _ = images.shape
        batch_size = max(2, min(training.ssl.batch_size, count))  # a repeated image would be its own negative
        flip = 0.5 if training.flip else 0.0
        recipe = ViewRecipe(self.crop_scale, self.jitter, 0.8, self.grey, flip, self.blur, self.solarize)

        def draw(epoch: int) -> np.ndarray:
            rng = stream(seed, "views", epoch)
            indices = np.tile(epoch_batches(rng, count, batch_size), 2)
            views = draw_views(rng, indices.size, width / height, recipe).reshape(*indices.shape, -1)
            return np.concatenate([indices[..., None], views], axis=-1)

        peak = self.lr * batch_size / REFERENCE_BATCH
        ssl, steps = training.ssl, steps_per_epoch(count, batch_size)
        return Schedule(ssl.epochs * steps, steps, draw, lambda done: peak * warmup_cosine(done, ssl), seed)


def warmup_cosine(done: float, ssl: SslSettings) -> float:
    """The share of the peak learning rate after `done` epochs. A short training gets a short warm-up."""
    warmup = min(10, ssl.epochs // 10) if ssl.warmup_epochs is None else ssl.warmup_epochs
    if done < warmup:
        return done / warmup
    return (1 + math.cos(math.pi * (done - warmup) / (ssl.epochs - warmup))) / 2
