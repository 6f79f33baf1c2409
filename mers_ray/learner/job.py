"""A run's config joined with its data, and the hashes under which its work is stored."""

import hashlib
import platform
import time
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from mers_ray.common.settings import Settings
from mers_ray.data.scenario import Scenario
from mers_ray.embeddings.base import Embedding, Training
from mers_ray.learner.config import REPLAY_SETTINGS, RunConfig
from mers_ray.learner.embed import compute_embedding, embedding_inputs
from mers_ray.learner.run import Run
from mers_ray.store.code import code_digest
from mers_ray.store.files import digest
from mers_ray.store.folder import episode_key
from mers_ray.store.records import RunRecord
from mers_ray.store.version import __version__

LIBRARIES = ("torch", "timm", "numpy")


@dataclass(frozen=True, eq=False)
class Job:
    config: RunConfig
    scenario: Scenario

    @cached_property
    def run_id(self) -> str:
        """`SETTINGS-CODE`, so that the results of earlier code for the same run are easy to find."""
        config = self.config
        parts: dict[str, Settings | None] = {"model": config.model, "train": config.train, "ssl": config.ssl}
        parts |= config.components
        settings = {key: _changed(part) for key, part in parts.items() if part is not None}
        # Where the images came from does not matter; which they are does.
        settings["data"] = {**self._data_identity, "name": config.data.name, "samples": self.data_digest}
        return f"{digest([settings, config.buffer_size, config.seed])[:14]}-{digest(self.code)[:6]}"

    @cached_property
    def code(self) -> dict[str, str]:
        """A data set's code is left out, because what it loads is hashed."""
        parts = {key: type(part) for key, part in self.config.components.items() if key != "data"}
        return {key: code_digest(part) for key, part in {"learner": Run, **parts}.items()}

    @property
    def data_digest(self) -> str:
        return digest(self.scenario.episode_fingerprints)

    def training_key(self, episode: int) -> str:
        return episode_key(self.run_id, episode) if episode else self._first_episode_key

    def embedding_key(self, embedding: Embedding, episode: int) -> str:
        inputs = self.embedding_inputs(embedding, episode)
        code = code_digest(type(embedding)), code_digest(compute_embedding)
        images = self.scenario.image_fingerprints[episode]
        return f"embedding-{digest([_changed(embedding), inputs, images, code])}"

    def embedding_inputs(self, embedding: Embedding, episode: int) -> dict[str, Any]:
        config = self.config
        training = None
        if config.ssl:
            training = Training(config.model, config.ssl, config.train.precision == "bf16", self.scenario.flip)
        return embedding_inputs(embedding, config.seed, episode, training)

    def new_record(self, device: torch.device) -> RunRecord:
        environment = {
            "mers_ray": __version__,
            "python": platform.python_version(),
            **{library: version(library) for library in LIBRARIES},
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": str(torch.get_num_threads()),
        }
        return RunRecord(
            run_id=self.run_id,
            settings=self.config.settings,
            code=self.code,
            data=self.data_digest,
            classes=self.scenario.class_names,
            environment=environment,
            started_at=time.time(),
        )

    @property
    def _data_identity(self) -> dict[str, Any]:
        return {"padding": self.scenario.padding, "flip": self.scenario.flip}

    @cached_property
    def _first_episode_key(self) -> str:
        config, scenario = self.config, self.scenario
        train = config.train.model_dump(exclude=set(REPLAY_SETTINGS))
        data = scenario.episode_fingerprints[0], len(scenario.class_names), self._data_identity
        return f"first-{digest([config.model, train, config.seed, data, self.code['learner']])}"


def _changed(settings: Settings) -> dict[str, Any]:
    """Defaults belong to the code's hash, so a release that adds a setting keeps the first half of an id."""
    changed = settings.model_dump(exclude_defaults=True)
    for key, value in changed.items():
        if isinstance(value, Path) and value.is_file():
            with value.open("rb") as file:
                changed[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return changed
