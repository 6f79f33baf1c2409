"""One ER-ACE step of ResNet-18 at batch 10 + 10, ours and Avalanche's in turn. Needs the `peers` extra."""

import time
from itertools import pairwise
from statistics import median

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import ER_ACE

from benchmarks.peer import avalanche_like
from benchmarks.support import CPU, jobs_for, report
from mers_ray.jobs.forecast import example_trainer, seconds_per_step

ROUNDS, SECONDS = 7, 3.0


class Stopwatch(SupervisedPlugin):
    """Ends the first episode at once, and a later one after SECONDS."""

    def before_training_exp(self, strategy: ER_ACE, **_: object) -> None:
        self.times: list[float] = []

    def after_training_iteration(self, strategy: ER_ACE, **_: object) -> None:
        self.times.append(time.perf_counter())
        if strategy.replay_loader is None or self.times[-1] - self.times[0] > SECONDS:
            strategy.stop_training()


def main() -> None:
    jobs = jobs_for({"data": "noise", "selector": "random"}, grid={"train.precision": ["bf16", "fp32"]})
    runs = {job.config.train.precision: job for job in jobs}
    strategy, benchmark = avalanche_like(runs["fp32"], stopwatch := Stopwatch())
    strategy.train_epochs, episodes = 1, benchmark.train_stream
    strategy.train(episodes[0])
    milliseconds: dict[str, list[float]] = {"avalanche": [], "bf16": [], "fp32": []}
    for episode in range(1, ROUNDS + 1):
        strategy.train(episodes[episode])
        steps = [end - start for start, end in pairwise(stopwatch.times)]
        milliseconds["avalanche"].append(round(1000 * sum(steps) / len(steps), 1))
        for precision, job in runs.items():
            seconds = seconds_per_step(example_trainer(job, episode, CPU), SECONDS)
            milliseconds[precision].append(round(1000 * seconds, 1))
    speed_up = {name: round(median(milliseconds["avalanche"]) / median(milliseconds[name]), 2) for name in runs}
    report(threads=torch.get_num_threads(), milliseconds=milliseconds, speed_up=speed_up)


if __name__ == "__main__":
    main()
