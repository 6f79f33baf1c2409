"""Keeping the buffer: what is replayed during an episode, and what is embedded and selected after it."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import filelock
import numpy as np
import torch
from torch import Tensor

from mers_ray.common.randomness import derive_seed, seeded_globals, stream
from mers_ray.data.pixels import Pixels
from mers_ray.embeddings.base import Embedding
from mers_ray.learner.buffer import Buffer, quotas_at, selects_after
from mers_ray.learner.embed import compute_embedding
from mers_ray.learner.work import Work
from mers_ray.selectors.request import Request, Selection, rank_classes
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.store.folder import Store
from mers_ray.store.records import EpisodeRecord
from mers_ray.training.flops import inference_flops
from mers_ray.training.inference import evaluating, infer
from mers_ray.training.networks import Classifier

Rank = Callable[[Request], Selection]
Rankings = dict[int, list[int]]  # by class


class Curator:
    def __init__(self, work: Work, store: Store, network: Classifier, pixels: Pixels, rank: Rank | None) -> None:
        self.work, self.store, self.network, self.pixels, self._rank = work, store, network, pixels, rank
        self.config, self.scenario = work.config, work.scenario
        self.buffer = Buffer()  # of a bounded size. With `all`, it stays empty

    def replayed(self, episode: int) -> Buffer:
        """What the episode's training draws on, besides its own images."""
        admits = self.config.method.admits_new_classes
        if episode == self.scenario.all_episodes.start:
            return Buffer()
        if self.config.buffer_size == "all":
            return Buffer([np.arange(count) for count in self.scenario.counts(episode if admits else episode - 1)])
        return self._buffer_with(episode, self._first_draws(episode)) if admits else self.buffer

    def refill(self, episode: int, outcome: EpisodeRecord) -> None:
        """Choose among the episode's images and the exemplars of their classes. `outcome` gets choices and costs."""
        scenario, image_bytes = self.scenario, int(np.prod(self.scenario.image_shape))
        if self.config.buffer_size == "all":
            outcome.stored_bytes = int(scenario.counts(episode).sum()) * image_bytes
            return
        stored = dict(enumerate(self.buffer.exemplars))
        candidates = {
            c: np.array([*stored.get(c, []), *scenario.positions(episode, c)]) for c in scenario.present(episode)
        }
        outcome.class_sizes = list(map(len, candidates.values()))
        rankings: Rankings = {c: [] for c in scenario.classes(episode)}
        if selects_after(self.config.capacity, scenario, episode):
            rankings = self._select(episode, candidates, outcome)
        outcome.present = list(candidates) if scenario.classes_recur else []
        outcome.exemplars = [rankings.get(c, []) for c in candidates]
        self.buffer = self._buffer_with(episode, rankings)
        outcome.stored_bytes = len(self.buffer) * image_bytes + sum(rows.nbytes for rows in self.buffer.logits)

    def _first_draws(self, episode: int) -> Rankings:
        """The random images of the new classes that some methods replay before the selector has chosen."""
        counts, quotas = self.scenario.counts(episode), quotas_at(self.config.capacity, self.scenario, episode)
        return {
            c: stream(self.config.seed, "first draw", c).permutation(counts[c])[: quotas[c]].tolist()
            for c in self.scenario.classes(episode)
        }

    def _select(self, episode: int, candidates: dict[int, np.ndarray], outcome: EpisodeRecord) -> Rankings:
        config, scenario, seed = self.config, self.scenario, derive_seed(self.config.seed, "selection", episode)
        assert config.selector is not None
        indices = np.concatenate([scenario.train[c][positions] for c, positions in candidates.items()])
        vectors = {one.name: self._embed(one, episode, indices, outcome) for one in config.embeddings}
        started, quotas = time.monotonic(), quotas_at(config.capacity, scenario, episode)
        request = Request(
            vectors,
            outcome.class_sizes,
            [quotas[c] for c in candidates],
            seed,
            self._scores(indices, seed, outcome) if config.selector.scores_images else None,
            list(map(self._first_draws(episode).get, candidates)) if config.method.admits_new_classes else None,
        )
        selection = self._rank(request) if self._rank else rank_classes(config.selector, request, self.pixels.device)
        rankings = {
            c: candidates[c][ranking].tolist() for c, ranking in zip(candidates, selection.rankings, strict=True)
        }
        outcome.selector_values = selection.used
        outcome.select_seconds += time.monotonic() - started
        if episode >= 0:
            self.store.save_projections(self.work.run_id, episode, vectors)
        if episode == 0:  # where runs at a seed have the same network, so their choices can be compared
            chosen = [scenario.train[c][ranking] for c, ranking in rankings.items()]
            self.store.save_sheet(self.work.run_id, chosen, self.pixels.images.__getitem__)
        return rankings

    def _scores(self, indices: np.ndarray, seed: int, outcome: EpisodeRecord) -> np.ndarray | None:
        selector, rng = self.config.selector, stream(seed, "scores")
        assert selector is not None

        def classify(images: Tensor) -> Tensor:
            outcome.select_flops += inference_flops(self.network, images)
            return infer(self.network, images)

        with seeded_globals(seed, "scores"):
            scores = [selector.score_images(images, classify, rng) for images in self.pixels.chunks(indices)]
        return None if scores[0] is None else torch.cat([torch.as_tensor(part) for part in scores]).cpu().numpy()

    def _embed(self, embedding: Embedding, episode: int, indices: np.ndarray, outcome: EpisodeRecord) -> np.ndarray:
        if "classifier" in embedding.needs:
            stage = Checkpointer()
            given = self.work.embedding_inputs(embedding, episode) | {"classifier": self.network}
            with evaluating(self.network):
                artifact = compute_embedding(embedding, self.pixels, indices, given, stage)
            outcome.select_seconds += stage.seconds
            outcome.select_flops += artifact["flops"]
        else:
            artifact = self._shared_embedding(embedding, episode, indices, outcome)
            outcome.ssl_flops += artifact["flops"]
        return artifact["vectors"].numpy()

    def _shared_embedding(
        self, embedding: Embedding, episode: int, indices: np.ndarray, outcome: EpisodeRecord
    ) -> dict[str, Any]:
        scenario, key_of = self.scenario, partial(self.work.embedding_key, embedding)

        def make(wanted: int) -> dict[str, Any]:
            stage = self.store.stage(self.work.run_id, key_of(wanted))
            images = indices if wanted == episode else scenario.train_indices(wanted)
            artifact = compute_embedding(
                embedding, self.pixels, images, self.work.embedding_inputs(embedding, wanted), stage
            )
            outcome.ssl_seconds += stage.seconds
            outcome.notes += stage.notes
            return artifact

        # While another trial makes this episode's embedding, make a later one's in place of waiting.
        for wanted in () if scenario.classes_recur else range(episode, scenario.episodes):
            if selects_after(self.config.capacity, scenario, wanted) and not self.store.has_shared(key_of(wanted)):
                with suppress(filelock.Timeout):
                    self.store.shared(key_of(wanted), partial(make, wanted), wait=False)
            if self.store.has_shared(key_of(episode)):
                break
        return self.store.shared(key_of(episode), partial(make, episode))

    def _buffer_with(self, episode: int, rankings: Rankings) -> Buffer:
        logits = {}
        if self.config.method.stores_logits and rankings:
            self.network.seen[: self.scenario.classes(episode).stop] = True
            indices = np.concatenate([self.scenario.train[c][ranking] for c, ranking in rankings.items()])
            rows = [infer(self.network, images).cpu() for images in self.pixels.chunks(indices)]
            stacked = torch.cat([torch.zeros(0, len(self.network.seen)), *rows])
            today = zip(rankings, stacked.split(list(map(len, rankings.values()))), strict=True)
            logits = {c: self.buffer.keep_stored_logits(c, rankings[c], of_class) for c, of_class in today}
        return self.buffer.updated(quotas_at(self.config.capacity, self.scenario, episode), rankings, logits)
