"""Learning-rate schedules: the component that `train.schedule` names. A schedule starts again in each episode."""

from dataclasses import dataclass
from typing import ClassVar

from mers_ray.common.registry import Component, register
from mers_ray.training.settings import TrainSettings


@dataclass(frozen=True)
class Position:
    """Where an episode's training stands, before a step."""

    step: int  # from 0
    steps: int  # in the whole episode
    steps_per_epoch: int

    @property
    def epochs_done(self) -> float:
        whole_epochs, steps_into_epoch = divmod(self.step, self.steps_per_epoch)
        return whole_epochs + steps_into_epoch / self.steps_per_epoch

    @property
    def share_done(self) -> float:
        return self.epochs_done / (self.steps / self.steps_per_epoch)


class Schedule(Component):
    section: ClassVar[str] = "train.schedule"
    ignores: ClassVar[tuple[str, ...]] = ()  # the settings under `train` that it never reads

    def factor(self, position: Position, train: TrainSettings) -> float:
        """What the learning rate is multiplied by in this step."""
        raise NotImplementedError(f"the schedule '{self.name}' needs a factor() method")


@register("step")
class StepDecay(Schedule):
    """The factor is lr_decay ^ floor(epochs done / lr_step)."""

    def factor(self, position: Position, train: TrainSettings) -> float:
        # Under `equal_compute` an episode has more steps than its epochs give, and the decay is stretched to match.
        planned_steps = train.epochs * position.steps_per_epoch
        epochs_between_decays = train.lr_step * position.steps / planned_steps
        return train.lr_decay ** (position.epochs_done // epochs_between_decays)


@register("linear")
class LinearDecay(Schedule):
    """The factor falls from 1 to 0 over the episode, as in Prabhu et al. (2023)."""

    ignores = ("lr_step", "lr_decay")

    def factor(self, position: Position, train: TrainSettings) -> float:
        return 1 - position.share_done
