"""What a run is told about itself. `Job` provides it."""

from typing import Any, Protocol

import torch

from mers_ray.data.scenario import Scenario
from mers_ray.embeddings.base import Embedding
from mers_ray.learner.config import RunConfig
from mers_ray.store.records import RunRecord


class Work(Protocol):
    """A run's inputs, and the keys under which its pieces are stored."""

    @property
    def config(self) -> RunConfig: ...
    @property
    def scenario(self) -> Scenario: ...
    @property
    def run_id(self) -> str: ...
    def new_record(self, device: torch.device) -> RunRecord: ...
    def training_key(self, episode: int) -> str: ...
    def embedding_key(self, embedding: Embedding, episode: int) -> str: ...
    def embedding_inputs(self, embedding: Embedding, episode: int) -> dict[str, Any]: ...
