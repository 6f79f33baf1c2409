"""Training within a budget on batches from everything that is stored, by the run's recipe (Prabhu et al., 2023)."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mers_ray.budgeted.budget import falling_to_zero
from mers_ray.budgeted.corrections import Fitted, Validation, hold_out
from mers_ray.budgeted.distillation import TeacherLoss
from mers_ray.budgeted.samplers import Pool, checked_positions
from mers_ray.budgeted.scoring import Drawn, ScoringSampler
from mers_ray.common.randomness import derive_seed, seeded_globals, stream
from mers_ray.data.pixels import Pixels
from mers_ray.data.scenario import Scenario
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.config import RunConfig
from mers_ray.learner.evaluate import finite_logits
from mers_ray.learner.trainer import DETAIL, LABEL, Trainer
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.training.fit import Schedule
from mers_ray.training.networks import Classifier

IS_NEW = DETAIL
ROUND_IMAGES = 50_000  # at most. A round takes an epoch's place: a snapshot can be saved after it


class NaiveTrainer(Trainer):
    def __init__(self, config: RunConfig, scenario: Scenario, network: Classifier, pixels: Pixels) -> None:
        super().__init__(config, scenario, network, pixels)
        assert config.recipe is not None
        self.recipe, self.batch_size = config.recipe, config.train.batch_size
        self.old, self.present = torch.zeros_like(network.seen), torch.zeros_like(network.seen)
        self.teacher: Classifier | None = None
        self._validation = self._validation_labels = np.zeros(0, dtype=np.int64)

    def loss(self, draws: Tensor) -> Tensor:
        images, distillation = self.augmented(draws), self.recipe.distillation
        logits = self.network(images)
        loss = self.recipe.correction.loss(logits, draws[:, LABEL], draws[:, IS_NEW] == 1, self.present)
        if self.teacher and isinstance(distillation, TeacherLoss):
            loss = loss + distillation.loss(logits, self.teacher(images), self.old, self.network.seen)
        return loss

    def begin(self, episode: int, buffer: Buffer) -> Schedule:
        assert self.budget is not None
        scenario, seed = self.scenario, self.config.seed
        self._take_over(episode)
        stored = np.concatenate([buffer.indices(scenario.train), scenario.train_indices(episode)])
        stored = self._set_validation_aside(episode, stored)

        def draws_of(samples: np.ndarray, round_: int) -> np.ndarray:
            samples = samples.reshape(-1, self.batch_size)
            return self.rows(samples, scenario.arrivals[samples] == episode, stream(seed, "moves", episode, round_))

        def blind_draw(round_: int) -> np.ndarray:
            return draws_of(stream(0, "example", round_).choice(stored, self.batch_size), round_)

        cost = self.fitter.step_cost(blind_draw(0)[0])
        steps = self.budget.iterations(cost, self._scored, self.teacher is not None, len(self._validation))
        round_steps, samples = self._rounds(episode, stored, steps)
        return Schedule(
            steps,
            round_steps,
            lambda round_: draws_of(samples(round_), round_),
            falling_to_zero(self.lr, steps / round_steps),
            derive_seed(seed, "training", episode),
            blind_draw,
        )

    def train(self, episode: int, buffer: Buffer, stage: Checkpointer) -> dict[str, int]:
        assert self.budget is not None
        spent, correction = super().train(episode, buffer, stage), self.recipe.correction
        if len(self._validation) or not isinstance(correction, Fitted):
            with torch.no_grad(), seeded_globals(self.config.seed, "correction", episode):
                correction.correct(self.network.head, self.scenario.classes(episode), self._validate)
        spent["train_flops"] += len(self._validation) * self.budget.image.forward
        return spent

    @property
    def scoring_flops(self) -> int:
        assert self.budget is not None
        return round(self._scored * self.budget.image.forward)

    def _take_over(self, episode: int) -> None:
        """The network as it stands becomes the teacher. Tensors change in place, since a graph may hold them."""
        new = self.scenario.classes(episode)
        if new.start and isinstance(self.recipe.distillation, TeacherLoss):
            if self.teacher is None:
                self.teacher = copy.deepcopy(self.network).requires_grad_(False).eval()
                self.fitter.forget_steps()
            self.teacher.load_state_dict(self.network.state_dict())
        self.old[: new.start] = True
        self.network.seen[: new.stop] = True
        self.present.zero_()[self.scenario.present(episode)] = True

    def _rounds(self, episode: int, stored: np.ndarray, steps: int) -> tuple[int, Callable[[int], np.ndarray]]:
        """The iterations of a round, and a function from a round to its images."""
        sampler, seed, total = self.recipe.sampler, self.config.seed, steps * self.batch_size
        pool = Pool(self.scenario.labels[stored], self.scenario.arrivals[stored] + 1)

        def draw(count: int, rng: np.random.Generator) -> np.ndarray:
            return stored[checked_positions(sampler, sampler.draw(pool, count, rng), count, len(pool))]

        if not isinstance(sampler, ScoringSampler):
            with seeded_globals(seed, "sampler", episode):
                samples = draw(total, stream(seed, "sampler", episode))
            size = max(1, ROUND_IMAGES // self.batch_size) * self.batch_size
            return size // self.batch_size, lambda round_: samples[round_ * size : (round_ + 1) * size]

        # A round scores no image twice: that would spend the budget on scores that are known.
        size = max(1, min(ROUND_IMAGES, len(pool) // sampler.candidates) // self.batch_size) * self.batch_size

        def best(round_: int) -> np.ndarray:
            rng, count = stream(seed, "sampler", episode, round_), min(size, total - round_ * size)
            drawn = self._drawn(draw(sampler.candidates * count, rng), rng)
            kept = checked_positions(sampler, sampler.keep(drawn, count), count, len(drawn.indices))
            return rng.permutation(drawn.indices[kept])

        return size // self.batch_size, best

    @cached_property
    def _scored(self) -> float:
        """The sampler's forward passes for one batch, counted on a small trial."""
        if not isinstance(sampler := self.recipe.sampler, ScoringSampler):
            return 0
        drawn = self._drawn(np.resize(self.scenario.train[0], 2 * sampler.candidates), stream(0, "trial"))
        with seeded_globals(0):
            sampler.keep(drawn, 2)
        return drawn.passes / 2 * self.batch_size

    def _drawn(self, indices: np.ndarray, rng: np.random.Generator) -> Drawn:
        labels = self.scenario.labels[indices]
        return Drawn(self.network, self.pixels.images, indices, labels, self.config.selector, rng)

    def _set_validation_aside(self, episode: int, stored: np.ndarray) -> np.ndarray:
        """For a fitted correction: the data set's own validation images, or else some that are not trained on."""
        scenario, correction, new = self.scenario, self.recipe.correction, self.scenario.classes(episode)
        if not isinstance(correction, Fitted) or not correction.applies(new):
            self._validation = stored[:0]
            return stored
        if scenario.has_validation:
            parts = [indices[: correction.validation_per_class] for indices in scenario.validation[: new.stop]]
            self._validation = np.concatenate(parts)
            self._validation_labels = np.repeat(range(new.stop), list(map(len, parts)))
            return stored
        # By content, so the same images tend to stay out from one time step to the next.
        priorities = scenario.train_split.hashes[stored].view("<u8")[:, 0]
        held = hold_out(scenario.labels[stored], priorities, correction.validation_per_class)
        self._validation, self._validation_labels = stored[held], scenario.labels[stored[held]]
        return np.delete(stored, held)

    def _validate(self) -> Validation:
        scenario, seen = self.scenario, int(self.network.seen.sum())
        split = scenario.decoded.validation if scenario.has_validation else scenario.train_split
        logits = [batch[:, :seen].cpu() for batch in finite_logits(self.network, split.images, self._validation)]
        return Validation(torch.cat(logits).double(), torch.from_numpy(self._validation_labels))
