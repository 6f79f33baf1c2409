"""The training loop. A step has fixed shapes, draws nothing, and never waits for the device."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mers_ray.common.errors import one_line
from mers_ray.common.randomness import seeded_globals
from mers_ray.store.stage import Stage
from mers_ray.training.graph import Step, StepState, capture_for, graphed
from mers_ray.training.inference import count_flops
from mers_ray.training.optimizer import Sgd


class DivergedError(ArithmeticError):
    """Training gave infinities or NaN, so there is no accuracy to report."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    draw: Callable[[int], np.ndarray]  # for an epoch, every random choice, with one entry for each step
    lr: Callable[[float], float]  # by epochs done
    seed: int  # for dropout and the like


class Fitter:
    """`loss` maps one step's draws to a scalar."""

    def __init__(self, network: nn.Module, optimizer: Sgd, loss: Callable[[Tensor], Tensor]) -> None:
        self.network, self.optimizer, self.loss = network, optimizer, loss
        self.epoch_losses: list[float] = []
        self._loss_sum = torch.zeros_like(optimizer.lr)
        self.capture = capture_for(optimizer.lr.device)
        self._steps: dict[tuple[int, ...], Step] = {}  # one graph serves every step of a shape
        self._step_flops: dict[tuple[int, ...], int] = {}

    def step(self, draws: Tensor) -> None:
        loss = self.loss(draws)
        loss.backward()
        self.optimizer.step()
        self._loss_sum += loss.detach()

    def fit(self, schedule: Schedule, stage: Stage) -> int:
        """Train from fresh momentum, or from the stage's snapshot. Returns the FLOPs of all epochs."""
        self.network.train()
        self.optimizer.restart()
        self.epoch_losses = []
        if snapshot := stage.resume():
            self._restore(snapshot)
        sample = self._on_device(schedule.draw(0))
        flops = self._flops_of_step(sample[0]) * len(sample) * schedule.epochs
        step = self.fast_step(sample[0], self._on_device(schedule.draw(1))[-1], stage)
        for epoch in range(len(self.epoch_losses), schedule.epochs):
            steps = self._on_device(schedule.draw(epoch))
            self._loss_sum.zero_()
            with seeded_globals(schedule.seed, epoch):
                for index, draws in enumerate(steps):
                    self.optimizer.lr.fill_(schedule.lr(epoch + index / len(steps)))
                    step(draws)
                    stage.report((epoch + (index + 1) / len(steps)) / schedule.epochs)
            self.epoch_losses.append(self._loss_sum.item() / len(steps))
            if not np.isfinite(self.epoch_losses[-1]):
                raise DivergedError(f"the loss is not finite in epoch {epoch + 1}. Lower the learning rate.")
            stage.save_if_due(self._state)
        return flops

    def fast_step(self, first: Tensor, second: Tensor, stage: Stage) -> Step:
        """The step as a graph if that is possible, given two different draws to capture and check it on."""
        if self.capture is None:
            return self.step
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

    def _on_device(self, draws: np.ndarray) -> Tensor:
        return torch.from_numpy(draws).to(self.optimizer.lr.device)

    def _flops_of_step(self, draws: Tensor) -> int:
        if draws.shape not in self._step_flops:
            statistics = copy.deepcopy(list(self.network.buffers()))
            with seeded_globals(0):
                self._step_flops[draws.shape] = count_flops(partial(self._gradients_only, draws))
            for buffer, saved in zip(self.network.buffers(), statistics, strict=True):
                buffer.copy_(saved)
        return self._step_flops[draws.shape]

    def _gradients_only(self, draws: Tensor) -> None:
        self.loss(draws).backward()
        self.network.zero_grad()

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
