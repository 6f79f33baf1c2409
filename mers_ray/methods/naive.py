"""The baseline of Prabhu et al. (2023), "Computationally Budgeted Continual Learning: What Does Matter?"."""

from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from mers_ray.budgeted.budget import FORWARD
from mers_ray.budgeted.corrections import Ace, Correction, Fitted, Validation, hold_out
from mers_ray.budgeted.distillation import TeacherLoss
from mers_ray.budgeted.samplers import Sampler
from mers_ray.budgeted.scoring import ScoringSampler
from mers_ray.common.errors import SettingError
from mers_ray.common.randomness import seeded_globals
from mers_ray.common.registry import register
from mers_ray.data.scenario import Scenario
from mers_ray.methods.base import Method
from mers_ray.methods.batches import BatchPlan
from mers_ray.methods.inputs import Episode, RunFacts, Step
from mers_ray.methods.sampled_batches import SampledBatches
from mers_ray.training.inference import batches_of, infer
from mers_ray.training.networks import Classifier, frozen_copy
from mers_ray.training.state import require_finite

LEAVE_OUT = "Leave that combination out with `exclude`."


@register("naive")
class Naive(Method):
    """Each batch is drawn by the run's `sampler`, from everything that is stored and the episode's own images.

    loss = the `correction`'s loss (cross-entropy by default) + the `distillation` loss, if there is one.
    The teacher is the network as the episode before left it. After the training, the correction may change the head.
    """

    plain_first_episode: ClassVar[bool] = False
    helper_sections: ClassVar[tuple[str, ...]] = ("sampler", "distillation", "correction")
    splits_batches: ClassVar[bool] = True

    @property
    def sampler(self) -> Sampler:
        return cast(Sampler, self.helpers["sampler"])

    @property
    def correction(self) -> Correction:
        return cast(Correction, self.helpers["correction"])

    def replay_draws(self, replay_batch_size: int) -> tuple[int, ...]:
        return ()

    def adapt(self, network: Classifier) -> None:
        self.correction.adapt(network)

    def setup(self, network: Classifier) -> None:
        if self.distils:
            self.state.teacher = frozen_copy(network)

    def begin_episode(self, episode: Episode) -> None:
        classes = torch.arange(len(episode.network.seen))
        self.state.is_old = classes < episode.new_classes.start
        self.state.is_present = torch.isin(classes, torch.tensor(episode.scenario.present(episode.index)))
        self.state.has_teacher = self.distils and episode.new_classes.start > 0
        if self.state.has_teacher:
            self.state.teacher = episode.network

    def plan_batches(self, episode: Episode) -> BatchPlan:
        trained_on, validation, _ = self._set_validation_aside(episode)
        plan = SampledBatches(episode, self.sampler, trained_on)
        plan.validation_images, plan.has_teacher = len(validation), self.state.has_teacher
        return plan

    def loss(self, step: Step) -> Tensor:
        batch, state, distillation = step.incoming, self.state, self.helpers["distillation"]
        assert batch.is_new is not None
        logits = step.network(batch.images)
        loss = self.correction.loss(logits, batch.labels, batch.is_new, state.is_present)
        if state.has_teacher and isinstance(distillation, TeacherLoss):
            loss = loss + distillation.loss(logits, state.teacher(batch.images), state.is_old, step.network.seen)
        return loss

    def after_training(self, episode: Episode) -> None:
        _, indices, labels = self._set_validation_aside(episode)
        if len(indices) or not self.validates:
            validate = partial(_validate, episode, indices, labels)
            with torch.no_grad(), seeded_globals(episode.seed, "correction", episode.index):
                self.correction.correct(episode.network.head, episode.new_classes, validate)

    @property
    def first_episode_helpers(self) -> list[str]:
        """There is nothing to distil yet."""
        return ["sampler", "correction", *(["selector"] if self.selects_batches else [])]

    @property
    def selects_batches(self) -> bool:
        return isinstance(self.sampler, ScoringSampler) and self.sampler.uses_selector

    @property
    def may_change_its_step(self) -> bool:
        """Only by its teacher, which its plan declares."""
        return type(self) is not Naive

    @property
    def distils(self) -> bool:
        return isinstance(self.helpers["distillation"], TeacherLoss)

    @property
    def validates(self) -> bool:
        return isinstance(self.correction, Fitted)

    def check_run(self, run: RunFacts) -> None:
        if run.budget is None:
            raise SettingError("method", "it needs a budget. Set budget.iterations.")
        if self.correction.needs_class_stream and run.stream != "class":
            problem = f"'{self.correction.name}' sets new classes against old ones, and on a {run.stream} stream"
            raise SettingError("correction", f"{problem} classes recur. {LEAVE_OUT}")
        if self.selects_batches and run.embeddings not in ((), ("model",)):
            raise SettingError("embeddings", "the sampler 'selector' has only the classifier's features. Use [model].")
        if self.selects_batches and run.selector and "buffer" in run.selector.needs:
            raise SettingError("selector", f"it needs the buffer, which the sampler 'selector' lacks. {LEAVE_OUT}")
        if run.scenario:
            self._check_correction(run.scenario, run.budget.iterations * run.batch_size)

    def _check_correction(self, scenario: Scenario, training_passes: int) -> None:
        episodes = range(scenario.episodes)
        has_every_class = all(len(scenario.present(one)) == scenario.classes(one).stop for one in episodes)
        if isinstance(self.correction, Ace) and has_every_class:
            problem = "every time step of this stream has all classes seen, so 'ace' would equal cross-entropy."
            raise SettingError("correction", f"{problem} {LEAVE_OUT}")
        if isinstance(self.correction, Fitted):
            images = self.correction.validation_per_class * len(scenario.class_names)
            if FORWARD * images > training_passes / 2:
                problem = f"{images:,} validation images would take over half the budget. Lower it."
                raise SettingError("correction.validation_per_class", problem)

    def _set_validation_aside(self, episode: Episode) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The images to train on, those to fit the correction on, and the labels of the latter.

        They are the data set's own validation images if it has any, and else stored images that are not trained on.
        """
        scenario, correction, new = episode.scenario, self.correction, episode.new_classes
        stored = np.concatenate([episode.buffered, scenario.train_indices(episode.index)])
        if not isinstance(correction, Fitted) or not correction.applies(new):
            return stored, stored[:0], stored[:0]
        if scenario.has_validation:
            by_class = [indices[: correction.validation_per_class] for indices in scenario.validation[: new.stop]]
            return stored, np.concatenate(by_class), np.repeat(range(new.stop), list(map(len, by_class)))
        # By content, so the same images tend to stay out from one episode to the next.
        priorities = scenario.train_split.hashes[stored].view("<u8")[:, 0]
        held = hold_out(scenario.labels[stored], priorities, correction.validation_per_class)
        return np.delete(stored, held), stored[held], scenario.labels[stored[held]]


def _validate(episode: Episode, indices: np.ndarray, labels: np.ndarray) -> Validation:
    scenario, network = episode.scenario, episode.network
    split = scenario.decoded.validation if scenario.has_validation else scenario.train_split
    logits = [infer(network, images).cpu() for images in batches_of(split.images, indices, episode.pixels.device)]
    of_seen_classes = require_finite(torch.cat(logits))[:, : episode.new_classes.stop]
    return Validation(of_seen_classes.double(), torch.from_numpy(labels))
