"""Replaying a whole training step as one CUDA graph. At batch 10, a GPU otherwise waits on kernel launches."""

import gc
import os
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mers_ray.common.randomness import seeded_globals

WARM_UP_STEPS = 3
# Of the size of the step's own change. cuDNN adds up in an order that varies, and bf16 rounds coarsely.
TOLERANCE = 0.05
CAPTURE_LR, CHECK_LR = 0.01, 0.02

Step = Callable[[Tensor], None]
Capture = Callable[[Callable[[], None]], Callable[[], None]]


class NotReplayableError(RuntimeError):
    pass


@dataclass(frozen=True)
class StepState:
    """The tensors that a step changes in place, by kind, and the learning rate that it reads."""

    changed: dict[str, list[Tensor]]
    lr: Tensor


def capture_for(device: torch.device) -> Capture | None:
    return cuda_capture if device.type == "cuda" and os.environ.get("MERS_RAY_CUDA_GRAPHS") != "0" else None


def cuda_capture(step: Callable[[], None]) -> Callable[[], None]:
    gc.collect()  # a dead autograd graph would tie the gradients to the default stream
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    mode = torch.cuda.get_sync_debug_mode()
    try:
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_STEPS):
                step()
            # A step that waits for the device must fail here. Failing within the capture can leave CUDA unusable.
            torch.cuda.set_sync_debug_mode("error")
            step()
    finally:
        torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        step()
    return graph.replay


def graphed(step: Step, state: StepState, first: Tensor, second: Tensor, capture: Capture) -> Step:
    """Capture `step` on the draws `first`, and check its replay on `second` at another learning rate.

    Whether or not that works, the state and all random streams are left as they were.
    """
    draws = first.clone()
    with _undone(state, CAPTURE_LR):
        host = _host_random_state()
        replay = capture(lambda: step(draws))
        if _host_random_state() != host:
            raise NotReplayableError("the step draws random numbers on the host, and a graph would repeat them")

    def replayed(new_draws: Tensor) -> None:
        draws.copy_(new_draws)
        replay()

    start, outcomes = _flat(state), []
    for candidate in step, replayed:
        with _undone(state, CHECK_LR):
            candidate(second)
            outcomes.append(_flat(state))
    for kind, before in start.items():
        eager, graph = (outcome[kind] for outcome in outcomes)
        if not (graph - eager).norm() <= TOLERANCE * (eager - before).norm():
            raise NotReplayableError(f"the graph's replay gave other {kind} than the eager step")
    return replayed


@contextmanager
def _undone(state: StepState, lr: float) -> Iterator[None]:
    tensors = [state.lr, *(tensor for group in state.changed.values() for tensor in group)]
    saved = [tensor.detach().clone() for tensor in tensors]
    state.lr.fill_(lr)
    try:
        with seeded_globals(0, "capture"):
            yield
    finally:
        for tensor, value in zip(tensors, saved, strict=True):
            tensor.detach().copy_(value)
            tensor.grad = None


def _flat(state: StepState) -> dict[str, Tensor]:
    groups = state.changed.items()
    return {kind: torch.cat([tensor.detach().flatten().float() for tensor in group]) for kind, group in groups if group}


def _host_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
