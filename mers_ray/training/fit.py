"""The training loop. A step has fixed shapes, draws nothing, and never waits for the device."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mers_ray.common.errors import one_line
from mers_ray.common.randomness import seeded_globals
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.training.flops import Cost, count_cost
from mers_ray.training.graph import Step, StepState, capture_for, graphed
from mers_ray.training.optimizer import Sgd


class DivergedError(ArithmeticError):
    """Training gave infinities or NaN, so there is no accuracy to report."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    epoch_steps: int  # the last epoch may be cut short
    draw: Callable[[int], np.ndarray]  # for an epoch, every random choice, with one entry for each step
    lr: Callable[[float], float]  # by epochs done
    seed: int  # for dropout and the like
    blind_draw: Callable[[int], np.ndarray] | None = None  # if `draw` consults the network, this has its shapes

    def example(self, epoch: int = 0) -> np.ndarray:
        """An epoch's draws, to measure a step on."""
        return (self.blind_draw or self.draw)(epoch)


class Fitter:
    """`loss` maps one step's draws to a mean over them. `feed` takes an epoch's draws to the device."""

    def __init__(
        self,
        network: nn.Module,
        optimizer: Sgd,
        loss: Callable[[Tensor], Tensor],
        feed: Callable[[np.ndarray], Iterable[Tensor]] | None = None,
        micro_batch_size: int | None = None,
    ) -> None:
        self.network, self.optimizer, self.loss, self._micro_batch_size = network, optimizer, loss, micro_batch_size
        self.feed = feed or (lambda draws: torch.from_numpy(draws).to(optimizer.lr.device))
        self.epoch_losses: list[float] = []
        self._loss_sum = torch.zeros_like(optimizer.lr)
        self.capture = capture_for(optimizer.lr.device)
        self._steps: dict[tuple[int, ...], Step] = {}  # one graph serves every step of a shape
        self._costs: dict[tuple[int, ...], Cost] = {}

    def step(self, draws: Tensor) -> None:
        for loss in self._losses(draws):
            loss.backward()
            self._loss_sum += loss.detach()
        self.optimizer.step()

    def fit(self, schedule: Schedule, stage: Checkpointer) -> int:
        """Train from fresh momentum, or from the stage's snapshot. Returns the FLOPs of all steps."""
        self.network.train()
        self.optimizer.restart()
        self.epoch_losses = []
        if snapshot := stage.resume():
            self._restore(snapshot)
        flops, step = self.step_cost(schedule.example()[0]).total * schedule.steps, self.fast_step(schedule, stage)
        for epoch in range(len(self.epoch_losses), -(-schedule.steps // schedule.epoch_steps)):
            done = epoch * schedule.epoch_steps
            self._loss_sum.zero_()
            with seeded_globals(schedule.seed, epoch):
                steps = schedule.draw(epoch)[: schedule.steps - done]
                for index, draws in enumerate(self.feed(steps)):
                    self.optimizer.lr.fill_(schedule.lr(epoch + index / schedule.epoch_steps))
                    step(draws)
                    stage.report((done + index + 1) / schedule.steps)
            self.epoch_losses.append(self._loss_sum.item() / len(steps))
            if not np.isfinite(self.epoch_losses[-1]):
                raise DivergedError(f"the loss is not finite in epoch {epoch + 1}. Lower the learning rate.")
            stage.save_if_due(self._state)
        return flops

    def fast_step(self, schedule: Schedule, stage: Checkpointer) -> Step:
        """The step as a graph, if that is possible."""
        if self.capture is None:
            return self.step
        (first,), (second,) = self.feed(schedule.example(0)[:1]), self.feed(schedule.example(1)[-1:])
        if first.shape not in self._steps:
            changed = {"weights": self.optimizer.parameters, "momenta": self.optimizer.momenta}
            changed |= {"statistics": list(self.network.buffers()), "losses": [self._loss_sum]}
            try:
                fast = graphed(self.step, StepState(changed, self.optimizer.lr), first, second, self.capture)
            except Exception as error:
                fast = self.step
                stage.notes.append(f"It trained without a CUDA graph, which is slower ({one_line(error)[:300]}).")
            self._steps[first.shape] = fast
        return self._steps[first.shape]

    def step_cost(self, draws: np.ndarray) -> Cost:
        """Measured once for each shape, on a real step that leaves no mark."""
        if draws.shape not in self._costs:
            self.network.train()
            statistics = copy.deepcopy(list(self.network.buffers()))
            with seeded_globals(0):
                self._costs[draws.shape] = count_cost(self._losses(*self.feed(draws[None])))
            self.network.zero_grad()
            for buffer, saved in zip(self.network.buffers(), statistics, strict=True):
                buffer.copy_(saved)
        return self._costs[draws.shape]

    def forget_steps(self) -> None:
        """For when `loss` does other operations from now on."""
        self._steps.clear()
        self._costs.clear()

    def _losses(self, draws: Tensor) -> Iterator[Tensor]:
        """They add up to the step's loss. Each is made only after the one before has been used."""
        for part in draws.tensor_split(-(-len(draws) // (self._micro_batch_size or len(draws)))):
            yield self.loss(part) * (len(part) / len(draws))

    def _state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "momenta": self.optimizer.momenta,
            "losses": self.epoch_losses,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for momentum, saved in zip(self.optimizer.momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self.epoch_losses = state["losses"]
