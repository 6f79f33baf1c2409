"""What has to hold between a run's settings and its data. All of it is found before any training."""

import numpy as np
import psutil
import torch

from mers_ray.budgeted.budget import FORWARD
from mers_ray.budgeted.corrections import Ace, Fitted
from mers_ray.common.errors import SettingError, one_line
from mers_ray.common.randomness import seeded_globals
from mers_ray.embeddings.pretrained import DINOV2_PATCH_SIZE, DinoV2, Pretrained, Timm
from mers_ray.jobs.job import Job
from mers_ray.jobs.parts import model_convolutions
from mers_ray.learner.buffer import candidate_counts
from mers_ray.training.networks import Backbone, ModelSettings, pretrained_head
from mers_ray.training.probe import probe

MOST_UNSEEN_SHARE = 0.02  # some published networks leave this much: patches of 14 pixels on images of 384


def check_against_data(job: Job) -> None:
    config, scenario = job.config, job.scenario
    correction = config.recipe.correction if config.recipe else None
    episodes = range(scenario.episodes)
    if isinstance(correction, Ace) and all(len(scenario.present(e)) == scenario.classes(e).stop for e in episodes):
        raise SettingError(
            "correction",
            "every time step of this stream has all classes seen, so 'ace' would equal cross-entropy. "
            "Leave that combination out with `exclude`.",
        )
    if isinstance(correction, Fitted) and config.budget:
        images = correction.validation_per_class * len(scenario.class_names)
        if FORWARD * images > config.budget.iterations * config.train.batch_size / 2:
            raise SettingError(
                "correction.validation_per_class",
                f"{images:,} validation images would take over half the budget. Lower it.",
            )
    patch_size = model_convolutions(config.model, scenario.image_shape).patch_size
    _check_patches("data.image_size", config.model.name, patch_size, scenario.image_shape[:2])
    for embedding in config.embeddings:
        if isinstance(embedding, Pretrained) and (side := embedding.image_size):
            _check_patches(f"embeddings.{embedding.name}.image_size", embedding.name, _patch_size(embedding), (side,))
    if not isinstance(scenario.train_split.images, np.ndarray):
        for embedding in (embedding for embedding in config.embeddings if not embedding.each_image_alone):
            _check_fits_in_memory(job, embedding.name)


def check_pretrained_head(job: Job) -> None:
    config, names = job.config, job.scenario.class_names[: job.scenario.pretrain_classes]
    if config.budget and not config.budget.pretrain_iterations and not pretrained_head(config.model, names):
        raise SettingError(
            "data.pretrain_classes",
            f"{config.model.name} has no classifier for classes such as '{names[0]}'. "
            "Name them by ImageNet's WordNet ids, or set budget.pretrain_iterations.",
        )


def try_model(settings: ModelSettings, shape: tuple[int, ...], batch_size: int) -> None:
    height, width, channels = shape
    try:
        with seeded_globals(0), torch.no_grad():
            backbone = Backbone(settings, shape)
            backbone(torch.zeros(batch_size, channels, height, width))
    except Exception as error:
        raise SettingError(
            "model.name",
            f"could not {'download and ' if settings.pretrained else ''}run {settings.name} on {width}×{height} "
            f"images ({one_line(error)}). Choose another model, or raise data.image_size or train.batch_size.",
        ) from error
    _check_patches("data.image_size", settings.name, probe(backbone, shape).patch_size, shape[:2])


def _patch_size(embedding: Pretrained) -> int:
    if isinstance(embedding, Timm):
        side = embedding.image_size or 0
        return model_convolutions(ModelSettings(name=embedding.model_name), (side, side, 3)).patch_size
    return DINOV2_PATCH_SIZE if isinstance(embedding, DinoV2) else 1


def _check_patches(key: str, network: str, patch_size: int, sides: tuple[int, ...]) -> None:
    for side in sides:
        if (unseen := side % patch_size) > MOST_UNSEEN_SHARE * side:
            raise SettingError(
                key,
                f"{network} cuts an image into patches of {patch_size} pixels, so it would never see the last "
                f"{unseen} of {side} rows or columns. Set {key} to a multiple of {patch_size}, such as "
                f"{side - unseen + patch_size}.",
            )


def _check_fits_in_memory(job: Job, embedding: str) -> None:
    most = max(candidate_counts(job.config.capacity, job.scenario).values(), default=0)
    if (needed := most * int(np.prod(job.scenario.image_shape))) > psutil.virtual_memory().total / 2:
        raise SettingError(
            "embeddings",
            f"'{embedding}' needs all of an episode's images at once: {needed / 1e9:,.0f} GB, which is over half of "
            "this machine's memory. Use more episodes, smaller images, or the embedding of a pretrained network.",
        )
