"""Check and time the GPU path, without Ray, MLflow or downloads, within 8 minutes.

It prints a line of JSON after each part, and exits 1 if a check fails. Without a GPU it rehearses on a tiny
network, which tests the script and measures nothing.
"""

import multiprocessing
import os
import sys
import time
from typing import Any

import torch

from benchmarks.support import finish, jobs_for, outcome, report, scratch, ssl_trainer
from mers_ray import Method, select
from mers_ray.common.hardware import set_up_torch
from mers_ray.common.registry import registered
from mers_ray.jobs.forecast import example_trainer, seconds_per_step
from mers_ray.learner.run import Run
from mers_ray.training import graph

HAS_GPU = torch.cuda.is_available()
LIMIT_SECONDS = 8 * 60
SECONDS = 2.0 if HAS_GPU else 0.05
FULL = (
    {"data": "noise"}
    if HAS_GPU
    else {"data": {"name": "noise", "per_class": 10}, "model": {"width": 4}, "ssl.batch_size": 8}
)
SMALL = {
    "data": {"name": "noise", "per_class": 20, "classes": 6, "episodes": 3},
    "model": {"width": 16 if HAS_GPU else 4},
    "train": {"epochs": 2, "lr": 0.01, "lr_step": 1, "deterministic": True},
    "ssl": {"epochs": 2, "batch_size": 20},
    "embeddings": ["model", "simclr", "vicreg"],
    "buffer_size": 20,
}
METHODS = [name for name in registered(Method) if name != "naive"]
BUDGETED = {key: SMALL[key] for key in ("data", "model")} | {
    "train": {"batch_size": 16, "lr": 0.01, "deterministic": True},
    "budget": {"iterations": 12, "micro_batch_size": 8},
    "sampler": "max_loss",
    "distillation": "mse",
    "correction": "bic",
}
MERS = {"embeddings": ["model", "simclr", "vicreg"]}


def use_graphs(on: bool) -> None:
    graph.FEWEST_STEPS = 0  # the checks' runs are short
    os.environ["MERS_RAY_CUDA_GRAPHS"] = "1" if on else "0"


def same(first: Run, second: Run) -> bool:
    pairs = zip(first.network.state_dict().values(), second.network.state_dict().values(), strict=True)
    return outcome(first) == outcome(second) and all(torch.equal(*pair) for pair in pairs)


def checks() -> dict[str, bool]:
    """In deterministic mode, where equal means to the last bit."""
    device, results = set_up_torch(1, HAS_GPU, deterministic=True), {}
    for job in jobs_for(SMALL, grid={"method": METHODS}) + jobs_for(BUDGETED):
        with scratch() as out:
            use_graphs(False)
            eager = finish(job, out / "eager", device)
            use_graphs(True)
            replayed = finish(job, out / "graph", device)
            resumed = [finish(job, out / "resumed", device, episodes=1) for _ in range(3)][-1]
        name, notes = job.config.method.name, [note for episode in replayed.record.episodes for note in episode.notes]
        results |= {f"{name} captured {notes or ''}".strip(): not notes}
        results |= {f"{name} graph equals eager": same(eager, replayed), f"{name} resumes": same(replayed, resumed)}
    points = {name: torch.randn(500, 64) + 1 for name in ("model", "simclr")}
    on_device = {name: tensor.to(device) for name, tensor in points.items()}
    for selector in "herding", "teal", "probcover", "maxherding":
        results[f"{selector} as on the CPU"] = (
            select(points, 20, selector).tolist() == select(on_device, 20, selector).tolist()
        )
    return results


def step_milliseconds() -> dict[str, dict[str, float]]:
    device, results = set_up_torch(1, HAS_GPU), {"eager": {}, "graph": {}}
    for job in jobs_for(FULL | MERS, grid={"method": METHODS}):
        for mode, times in results.items():
            use_graphs(mode == "graph")
            trainers = {job.config.method.name: example_trainer(job, 1, device)}
            trainers |= {ssl.name: ssl_trainer(job, ssl, device) for ssl in job.config.embeddings[1:]}
            for name in trainers.keys() - times.keys():
                times[name] = round(1000 * seconds_per_step(trainers[name], SECONDS), 2)
    return results


def neighbour(counts: list[int], index: int, barrier: Any, answers: Any) -> None:
    """One of several processes on the GPU. It trains in the rounds that have room for it."""
    (job,) = jobs_for(FULL | MERS)
    trainer = example_trainer(job, 1, set_up_torch(1, HAS_GPU))
    seconds_per_step(trainer, SECONDS / 10)
    for count in counts:
        barrier.wait(timeout=120)
        if index < count:
            answers.put((count, 1 / seconds_per_step(trainer, 2 * SECONDS)))


def steps_per_second_by_runs_per_gpu() -> dict[int, float]:
    counts, spawn = [1, 2, 4, 8] if HAS_GPU else [1, 2], multiprocessing.get_context("spawn")
    barrier, answers = spawn.Barrier(counts[-1]), spawn.Queue()
    for index in range(counts[-1]):
        spawn.Process(target=neighbour, args=(counts, index, barrier, answers), daemon=True).start()
    rates = [answers.get(timeout=120) for _ in range(sum(counts))]
    return {count: round(sum(rate for among, rate in rates if among == count), 1) for count in counts}


def main() -> int:
    started, passed = time.monotonic(), checks()
    report(rehearsal=not HAS_GPU, checks=passed)
    for part in step_milliseconds, steps_per_second_by_runs_per_gpu:
        in_time = time.monotonic() - started < LIMIT_SECONDS - 150
        report(rehearsal=not HAS_GPU, **{part.__name__: part() if in_time else "left out for lack of time"})
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
