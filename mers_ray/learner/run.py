"""The episode loop. `mers_ray.run` and the Tune trainable both drive it, one `step` an episode."""

import time
from typing import Any

import torch

from mers_ray.data.pixels import Pixels
from mers_ray.data.scenario import PRETRAINING
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.evaluate import evaluate
from mers_ray.learner.naive import NaiveTrainer
from mers_ray.learner.pretraining import new_classifier, pretrain, start_from
from mers_ray.learner.replay import ReplayTrainer
from mers_ray.learner.selection import Curator, Rank
from mers_ray.learner.work import Work
from mers_ray.store.folder import Store
from mers_ray.store.records import EpisodeRecord


class Run:
    """Resumes from the store. The caller holds the run's lock."""

    def __init__(self, work: Work, store: Store, device: torch.device, rank: Rank | None = None) -> None:
        self.work, self.store = work, store
        self.config, self.scenario = config, scenario = work.config, work.scenario
        self.network = new_classifier(config, scenario, len(scenario.class_names), device)
        self.pixels = Pixels(scenario.train_split.images, device)
        self.trainer = (NaiveTrainer if config.recipe else ReplayTrainer)(config, scenario, self.network, self.pixels)
        self.curator = Curator(work, store, self.network, self.pixels, rank)
        self.record = work.new_record(device)
        if (stored := store.record(work.run_id)) and stored.finished:
            self.record = stored
        elif checkpoint := store.checkpoint(work.run_id):
            self.record, state = checkpoint
            self.network.load_state_dict(state["network"])
            self.curator.buffer = Buffer(state["exemplars"], state["logits"])
        store.save_record(self.record)

    def step(self) -> None:
        episode, outcome = len(self.record.episodes), EpisodeRecord(accuracy=[])
        if episode == 0 and self.scenario.pretrain_classes:
            self._pretrain()
            self.curator.refill(PRETRAINING, outcome)
        self._train(episode, outcome)
        self.curator.refill(episode, outcome)
        outcome.finished_at = time.time()
        self.record.episodes.append(outcome)
        self.store.save_episode(self.record, {"network": self.network.state_dict(), **vars(self.curator.buffer)})

    def _pretrain(self) -> None:
        key = self.work.training_key(PRETRAINING)

        def make() -> dict[str, Any]:
            return pretrain(self.config, self.scenario, self.pixels, self.store.stage(self.work.run_id, key))

        start_from(self.store.shared(key, make), self.network)

    def _train(self, episode: int, outcome: EpisodeRecord) -> None:
        key = self.work.training_key(episode)

        def train() -> dict[str, Any]:
            stage = self.store.stage(self.work.run_id, key)
            spent = self.trainer.train(episode, self.curator.replayed(episode), stage)
            outcome.train_seconds = stage.seconds
            outcome.notes += stage.notes
            return {"network": self.network.state_dict(), **spent, **evaluate(self.network, self.scenario, episode)}

        if episode == self.scenario.all_episodes.start:  # nothing is replayed yet, so runs have it in common
            result = self.store.shared(key, train)
            self.network.load_state_dict(result["network"])
        else:
            result = train()
        outcome.accuracy, outcome.pooled = result["accuracy"], result["pooled"]
        outcome.class_hits, outcome.class_tests = result.get("class_hits", []), result.get("class_tests", [])
        outcome.iterations, outcome.train_flops = result["iterations"], result["train_flops"]
        outcome.select_flops += result["select_flops"]
