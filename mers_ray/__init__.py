"""Continual-learning sweeps with MERS replay selection. These names are the library and plug-in interface."""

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
    "Dataset",
    "Embedding",
    "EmbeddingContext",
    "InputError",
    "Method",
    "Selector",
    "SelfSupervised",
    "Splits",
    "Step",
    "register",
    "select",
]
