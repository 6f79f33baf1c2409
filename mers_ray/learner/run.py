"""The episode loop. `mers_ray.run` and the Tune trainable both drive it, one `step` an episode."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import filelock
import numpy as np
import torch
from torch import Tensor

from mers_ray.common.randomness import derive_seed, seeded_globals, stream
from mers_ray.data.scenario import Scenario
from mers_ray.embeddings.base import Embedding
from mers_ray.learner.buffer import Buffer, quotas
from mers_ray.learner.config import RunConfig
from mers_ray.learner.embed import compute_embedding
from mers_ray.learner.evaluate import accuracies
from mers_ray.learner.trainer import Trainer
from mers_ray.selectors.request import Request, Selection, rank_classes
from mers_ray.store.folder import Store
from mers_ray.store.records import EpisodeRecord, RunRecord
from mers_ray.store.stage import Stage
from mers_ray.training.inference import evaluating, infer, inference_flops
from mers_ray.training.networks import Backbone, Classifier, place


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


class Run:
    """Resumes from the store. The caller holds the run's lock."""

    def __init__(
        self,
        work: Work,
        store: Store,
        device: torch.device,
        rank: Callable[[Request], Selection] | None = None,
    ) -> None:
        self.work, self.store, self.device = work, store, device
        self.config, self.scenario = work.config, work.scenario
        self._rank = rank
        with seeded_globals(self.config.seed, "initial weights"):
            backbone = Backbone(self.config.model, self.scenario.image_shape, self.config.train.precision == "bf16")
            self.network = Classifier(backbone, len(self.scenario.class_names))
        place(self.network, device)
        self.images = torch.from_numpy(self.scenario.train_split.images).to(device)
        self.trainer = Trainer(self.config, self.scenario, self.network, self.images)
        self.buffer = Buffer()
        self.record = work.new_record(device)
        if (stored := store.record(work.run_id)) and stored.finished:
            self.record = stored
        elif checkpoint := store.checkpoint(work.run_id):
            self.record, state = checkpoint
            self.network.load_state_dict(state["network"])
            self.buffer = Buffer(state["exemplars"], state["logits"])
        store.save_record(self.record)

    def step(self) -> None:
        episode = len(self.record.episodes)
        budgets = budgets_at(self.config, self.scenario, episode)
        first_draws = self._first_draws(episode, budgets)
        outcome = self._train(episode, first_draws)
        if selects_after(self.config, self.scenario, episode):
            self._select(episode, budgets, first_draws, outcome)
        else:
            outcome.exemplars = [[] for _ in budgets]
        self.buffer = self._buffer_with(episode, outcome.exemplars)
        outcome.finished_at = time.time()
        self.record.episodes.append(outcome)
        state = {"network": self.network.state_dict(), **vars(self.buffer)}
        self.store.save_episode(self.record, state)

    def _first_draws(self, episode: int, budgets: list[int]) -> list[list[int]] | None:
        """The random images of the new classes that some methods replay before the selector has chosen."""
        if not self.config.method.admits_new_classes:
            return None
        return [
            stream(self.config.seed, "first draw", c).permutation(len(self.scenario.train[c]))[:budget].tolist()
            for c, budget in zip(self.scenario.classes(episode), budgets, strict=True)
        ]

    def _train(self, episode: int, first_draws: list[list[int]] | None) -> EpisodeRecord:
        key = self.work.training_key(episode)
        outcome = EpisodeRecord(
            accuracy=[], class_sizes=[len(self.scenario.train[c]) for c in self.scenario.classes(episode)]
        )

        def train() -> dict[str, Any]:
            stage = self._stage(key)
            buffer = self._buffer_with(episode, first_draws) if episode and first_draws else self.buffer
            flops = self.trainer.fitter.fit(self.trainer.begin(episode, buffer), stage)
            outcome.train_seconds, outcome.notes = stage.seconds, stage.notes
            accuracy = accuracies(self.network, self.scenario, episode)
            return {"network": self.network.state_dict(), "accuracy": accuracy, "flops": flops}

        if episode == 0:  # nothing is replayed yet, so it does not depend on method, selector or buffer
            result = self.store.shared(key, train)
            self.network.load_state_dict(result["network"])
        else:
            result = train()
        outcome.accuracy, outcome.train_flops = result["accuracy"], result["flops"]
        return outcome

    def _select(
        self, episode: int, budgets: list[int], first_draws: list[list[int]] | None, outcome: EpisodeRecord
    ) -> None:
        selector, seed = self.config.selector, derive_seed(self.config.seed, "selection", episode)
        assert selector is not None
        vectors = {embedding.name: self._embed(embedding, episode, outcome) for embedding in self.config.embeddings}
        started = time.monotonic()

        def classify(images: Tensor) -> Tensor:
            outcome.select_flops += inference_flops(self.network, images)
            return infer(self.network, images)

        with seeded_globals(seed, "scores"):
            scores = selector.score_images(self._episode_images(episode), classify, stream(seed, "scores"))
        scored = None if scores is None else torch.as_tensor(scores).cpu().numpy()
        request = Request(vectors, outcome.class_sizes, budgets, seed, scored, first_draws)
        selection = self._rank(request) if self._rank else rank_classes(selector, request, self.device)
        outcome.exemplars, outcome.selector_values = selection.rankings, selection.used
        outcome.select_seconds += time.monotonic() - started
        self.store.save_projections(self.work.run_id, episode, vectors)
        if episode == 0:  # where all runs at a seed have the same network, so their choices can be compared
            chosen = [images[ranking] for images, ranking in zip(self.scenario.train, outcome.exemplars, strict=False)]
            self.store.save_sheet(self.work.run_id, self.scenario.train_split.images, chosen)

    def _embed(self, embedding: Embedding, episode: int, outcome: EpisodeRecord) -> np.ndarray:
        if "classifier" in embedding.needs:
            stage = Stage()
            given = self.work.embedding_inputs(embedding, episode) | {"classifier": self.network}
            with evaluating(self.network):
                piece = compute_embedding(embedding, self._episode_images(episode), given, stage)
            outcome.select_seconds += stage.seconds
            outcome.select_flops += piece["flops"]
        else:
            piece = self._shared_embedding(embedding, episode, outcome)
            outcome.ssl_flops += piece["flops"]
        return piece["vectors"].numpy()

    def _shared_embedding(self, embedding: Embedding, episode: int, outcome: EpisodeRecord) -> dict[str, Any]:
        def make(wanted: int) -> dict[str, Any]:
            stage = self._stage(self.work.embedding_key(embedding, wanted))
            given = self.work.embedding_inputs(embedding, wanted)
            piece = compute_embedding(embedding, self._episode_images(wanted), given, stage)
            outcome.ssl_seconds += stage.seconds
            outcome.notes += stage.notes
            return piece

        # While another trial makes this episode's embedding, make a later one's in place of waiting.
        for wanted in range(episode, self.scenario.episodes):
            key = self.work.embedding_key(embedding, wanted)
            if selects_after(self.config, self.scenario, wanted) and not self.store.has_shared(key):
                with suppress(filelock.Timeout):
                    self.store.shared(key, partial(make, wanted), wait=False)
            if self.store.has_shared(self.work.embedding_key(embedding, episode)):
                break
        return self.store.shared(self.work.embedding_key(embedding, episode), partial(make, episode))

    def _buffer_with(self, episode: int, rankings: list[list[int]]) -> Buffer:
        """The buffer of the earlier classes, with this episode's added."""
        classes = self.scenario.classes(episode)
        new = Buffer(rankings)
        if self.config.method.stores_logits:
            self.network.seen[: classes.stop] = True
            indices = new.indices(self.scenario.train[classes.start :])
            logits = infer(self.network, self.images[indices]) if len(new) else self.trainer.stored_logits[:0]
            new.logits = list(logits.cpu().split([len(ranking) for ranking in rankings]))
        return self.buffer.with_classes(_quotas_at(self.config, self.scenario, episode)[: classes.start], new)

    def _episode_images(self, episode: int) -> Tensor:
        return self.images[self.scenario.train_indices(episode)]

    def _stage(self, key: str) -> Stage:
        return self.store.stage(self.work.run_id, key)


def budgets_at(config: RunConfig, scenario: Scenario, episode: int) -> list[int]:
    """How many places each of the episode's classes gets."""
    return _quotas_at(config, scenario, episode)[scenario.classes(episode).start :]


def selects_after(config: RunConfig, scenario: Scenario, episode: int) -> bool:
    """Not after the last episode, since no metric depends on it, nor when the new classes get no place."""
    return episode < scenario.episodes - 1 and config.buffer_size > 0 and any(budgets_at(config, scenario, episode))


def _quotas_at(config: RunConfig, scenario: Scenario, episode: int) -> list[int]:
    return quotas(config.buffer_size, [len(images) for images in scenario.train[: scenario.classes(episode).stop]])
