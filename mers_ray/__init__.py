"""Continual-learning sweeps with MERS replay selection. These names are the library and plug-in interface."""

from mers_ray.budgeted.corrections import Correction
from mers_ray.budgeted.distillation import TeacherLoss
from mers_ray.budgeted.samplers import Pool, Sampler
from mers_ray.common.errors import InputError
from mers_ray.common.registry import register
from mers_ray.data.base import Dataset, Splits
from mers_ray.embeddings.base import Embedding, EmbeddingContext
from mers_ray.embeddings.self_supervised import SelfSupervised
from mers_ray.methods.base import Batch, Method, Step
from mers_ray.selectors.base import Candidates, Selector
from mers_ray.selectors.library import select

__all__ = [
    "Batch",
    "Candidates",
    "Correction",
    "Dataset",
    "Embedding",
    "EmbeddingContext",
    "InputError",
    "Method",
    "Pool",
    "Sampler",
    "Selector",
    "SelfSupervised",
    "Splits",
    "Step",
    "TeacherLoss",
    "register",
    "select",
]
