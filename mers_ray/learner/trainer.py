"""What the two ways to train the classifier share: with a replay batch, or with batches from all that is stored."""

from functools import cached_property

import numpy as np
from torch import Tensor

from mers_ray.budgeted.budget import Budget
from mers_ray.common.randomness import seeded_globals
from mers_ray.data.augment import draw_moves, gather_augmented
from mers_ray.data.pixels import SAMPLE, Feed, Pixels
from mers_ray.data.scenario import Scenario
from mers_ray.learner.buffer import Buffer, candidate_counts
from mers_ray.learner.config import RunConfig
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.training.fit import Fitter, Schedule
from mers_ray.training.flops import image_cost
from mers_ray.training.networks import Classifier
from mers_ray.training.optimizer import Sgd

# A step's draws have a row for each image, with SAMPLE and these columns. A subclass gives DETAIL its meaning.
LABEL, DETAIL, MOVES = 1, 2, slice(3, 6)


class Trainer:
    def __init__(self, config: RunConfig, scenario: Scenario, network: Classifier, pixels: Pixels) -> None:
        self.config, self.scenario, self.network, self.pixels = config, scenario, network, pixels
        train, budget, recipe = config.train, config.budget, config.recipe
        assert train.lr is not None
        self.lr = train.lr
        self.budget: Budget | None = None
        if budget:  # a correction may make the network cheaper, but not the budget smaller
            self.budget = Budget(budget, train.batch_size, image_cost(network, self._example), self.extra_flops)
        if recipe:
            recipe.correction.adapt(network)
            network.to(pixels.device)
        self.feed = Feed(pixels, train.batch_size + sum(config.replay_draws))
        self.optimizer = Sgd(network, train.momentum, train.weight_decay, train.nesterov)
        micro_batch_size = budget.micro_batch_size if budget and recipe else None
        self.fitter = Fitter(network, self.optimizer, self.loss, self.feed, micro_batch_size)

    def loss(self, draws: Tensor) -> Tensor:
        raise NotImplementedError

    def begin(self, episode: int, buffer: Buffer) -> Schedule:
        """Put the episode's class mask and the like in place, and plan its batches."""
        raise NotImplementedError

    def train(self, episode: int, buffer: Buffer, stage: Checkpointer) -> dict[str, int]:
        """Returns what it spent, by the record's names."""
        schedule = self.begin(episode, buffer)
        flops = self.fitter.fit(schedule, stage)
        return {"iterations": schedule.steps, "train_flops": flops, "select_flops": self.scoring_flops * schedule.steps}

    @property
    def scoring_flops(self) -> int:
        """What choosing a batch costs."""
        return 0

    @cached_property
    def extra_flops(self) -> float:
        """An episode's even share of what the embedding of `equal_compute` would cost this run."""
        config, scenario = self.config, self.scenario
        if not (embedding := config.equal_compute) or not (training := config.ssl_training):
            return 0
        counts = candidate_counts(config.capacity, scenario).values()
        with seeded_globals(0):
            costs = {count: embedding.cost(self._example, count, training) for count in set(counts)}
        return sum(map(costs.__getitem__, counts)) / scenario.episodes

    def rows(self, samples: np.ndarray, details: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        moves = draw_moves(rng, samples.shape, self.scenario.padding, self.scenario.flip)
        return np.concatenate([np.stack([samples, self.scenario.labels[samples], details], axis=-1), moves], axis=-1)

    def augmented(self, draws: Tensor) -> Tensor:
        return gather_augmented(self.feed.source, draws[:, SAMPLE], draws[:, MOVES])

    @property
    def _example(self) -> Tensor:
        return self.pixels[self.scenario.train[0][:1]]
