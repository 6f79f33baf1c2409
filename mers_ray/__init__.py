"""Continual-learning sweeps with MERS replay selection. These names are the library and plug-in interface."""

from mers_ray.budgeted.corrections import Correction
from mers_ray.budgeted.distillation import TeacherLoss
from mers_ray.budgeted.samplers import Pool, Sampler
from mers_ray.common.errors import InputError
from mers_ray.common.registry import register
from mers_ray.data.base import Dataset, Splits
from mers_ray.embeddings.base import Embedding, EmbeddingContext
from mers_ray.embeddings.self_supervised import SelfSupervised
from mers_ray.learner.buffer_policies import BufferPolicy
from mers_ray.learner.metrics import Evaluation, Metric
from mers_ray.methods.base import Method
from mers_ray.methods.inputs import Batch, Episode, Step
from mers_ray.selectors.base import Candidates, Selector
from mers_ray.selectors.library import select
from mers_ray.training.augmentation import Augmentation, CropAndFlip
from mers_ray.training.models import Model
from mers_ray.training.networks import frozen_copy
from mers_ray.training.optimizers import Optimizer
from mers_ray.training.schedules import Schedule

__all__ = [
    "Augmentation",
    "Batch",
    "BufferPolicy",
    "Candidates",
    "Correction",
    "CropAndFlip",
    "Dataset",
    "Embedding",
    "EmbeddingContext",
    "Episode",
    "Evaluation",
    "InputError",
    "Method",
    "Metric",
    "Model",
    "Optimizer",
    "Pool",
    "Sampler",
    "Schedule",
    "Selector",
    "SelfSupervised",
    "Splits",
    "Step",
    "TeacherLoss",
    "frozen_copy",
    "register",
    "select",
]
