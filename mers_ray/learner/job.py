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

from mers_ray.budgeted.corrections import Fitted
from mers_ray.common.settings import Settings
from mers_ray.data.scenario import PRETRAINING, Scenario
from mers_ray.embeddings.base import Embedding
from mers_ray.learner.config import REPLAY_SETTINGS, RunConfig
from mers_ray.learner.embed import compute_embedding, embedding_inputs
from mers_ray.learner.pretraining import pretraining_config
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
        parts |= {"budget": config.budget, **config.components}
        settings = {key: _changed(part) for key, part in parts.items() if part is not None and key != "data"}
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
        return digest(list(self.scenario.episode_fingerprints.values()))

    def training_key(self, episode: int) -> str:
        if episode > self.scenario.all_episodes.start:
            return episode_key(self.run_id, episode)
        return self._pretraining_key if episode == PRETRAINING else self._first_episode_key

    def embedding_key(self, embedding: Embedding, episode: int) -> str:
        inputs = self.embedding_inputs(embedding, episode)
        code = code_digest(type(embedding)), code_digest(compute_embedding)
        images = self.scenario.image_fingerprints[episode]
        if self.scenario.classes_recur and episode > 0:  # the run's own exemplars are embedded too
            images = episode_key(self.run_id, episode)
        return f"embedding-{digest([_changed(embedding), inputs, images, code])}"

    def embedding_inputs(self, embedding: Embedding, episode: int) -> dict[str, Any]:
        return embedding_inputs(embedding, self.config.seed, episode, self.config.ssl_training)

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
        identity: dict[str, Any] = {"padding": self.scenario.padding, "flip": self.scenario.flip}
        recipe = self.config.recipe
        if recipe and isinstance(recipe.correction, Fitted) and self.scenario.has_validation:
            identity["validation"] = self.scenario.validation_fingerprint
        return identity

    @cached_property
    def _first_episode_key(self) -> str:
        config, scenario = self.config, self.scenario
        if config.equal_compute:  # its length depends on all episodes, and on the buffer's size
            extra = _changed(config.equal_compute), self.code["equal_compute"], config.ssl
            data = [self.data_digest, config.capacity, extra]
        else:
            data = [scenario.episode_fingerprints[0], len(scenario.class_names)]
        used = ["sampler", "correction", *["selector"] * config.recipe.uses_selector] if config.recipe else []
        recipe = [(_changed(config.components[key]), self.code[key]) for key in used]
        parts = first_episode_settings(config), recipe, data, self._data_identity, self.code["learner"]
        return f"first-{digest(parts)}"

    @cached_property
    def _pretraining_key(self) -> str:
        config, scenario = pretraining_config(self.config), self.scenario
        data = scenario.episode_fingerprints[PRETRAINING], scenario.padding, scenario.flip
        return f"pretraining-{digest([first_episode_settings(config), data, self.code['learner']])}"


def first_episode_settings(config: RunConfig) -> list[Any]:
    """What matters to any training before there is something to replay or to distil."""
    budget = config.budget and config.budget.model_dump(exclude={"rule"})
    return [config.model, config.train.model_dump(exclude=set(REPLAY_SETTINGS)), budget, config.seed]


def _changed(settings: Settings) -> dict[str, Any]:
    """Defaults belong to the code's hash, so a release that adds a setting keeps the first half of an id."""
    changed = settings.model_dump(exclude_defaults=True)
    for key, value in changed.items():
        if isinstance(value, Path) and value.is_file():
            with value.open("rb") as file:
                changed[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return changed
