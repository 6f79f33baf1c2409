"""One ER-ACE step of ResNet-18 at batch 10 + 10, ours and Avalanche's in turn. Needs the `peers` extra."""

import copy
import time
from itertools import pairwise
from statistics import median

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from avalanche.training import ER_ACE
from avalanche.training.plugins import EvaluationPlugin
from torchvision import transforms

from benchmarks.support import CPU, jobs_for, report, scratch
from mers_ray.data.decoded import Split
from mers_ray.learner.run import Run
from mers_ray.plan.forecast import replay_schedule, seconds_per_step
from mers_ray.store.folder import Store

ROUNDS, SECONDS = 7, 3.0


class Images(torch.utils.data.Dataset):
    def __init__(self, split: Split) -> None:
        self.images, self.targets = split.images, split.labels.tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple:
        return transforms.functional.to_pil_image(self.images[index]), self.targets[index]


class Stopwatch(SupervisedPlugin):
    """Ends the first episode at once, and a later one after SECONDS."""

    def before_training_exp(self, strategy: ER_ACE, **_: object) -> None:
        self.times: list[float] = []

    def after_training_iteration(self, strategy: ER_ACE, **_: object) -> None:
        self.times.append(time.perf_counter())
        if strategy.replay_loader is None or self.times[-1] - self.times[0] > SECONDS:
            strategy.stop_training()


def avalanche_for(run: Run) -> tuple:
    """The same network, in PyTorch's default layout and precision, with the usual per-image transforms."""
    network = torch.nn.Sequential(copy.deepcopy(run.network.backbone.body), copy.deepcopy(run.network.head))
    network.to(memory_format=torch.contiguous_format)
    plain = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    augment = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), plain])
    train, test = Images(run.scenario.train_split), Images(run.scenario.test_split)
    stream = nc_benchmark(train, test, 10, False, shuffle=False, train_transform=augment, eval_transform=plain)
    stopwatch = Stopwatch()
    strategy = ER_ACE(
        model=network,
        optimizer=torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, weight_decay=2e-4, nesterov=True),
        mem_size=100,
        batch_size_mem=10,
        train_mb_size=10,
        plugins=[stopwatch],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    strategy.train(stream.train_stream[0])
    return strategy, stream.train_stream, stopwatch


def main() -> None:
    jobs = jobs_for({"data": "noise", "selector": "random"}, grid={"train.precision": ["bf16", "fp32"]})
    with scratch() as out:
        runs = {job.config.train.precision: Run(job, Store(out), CPU) for job in jobs}
        strategy, episodes, stopwatch = avalanche_for(runs["fp32"])
        milliseconds: dict[str, list[float]] = {"avalanche": [], "bf16": [], "fp32": []}
        for episode in range(1, ROUNDS + 1):
            strategy.train(episodes[episode])
            steps = [end - start for start, end in pairwise(stopwatch.times)]
            milliseconds["avalanche"].append(round(1000 * sum(steps) / len(steps), 1))
            for precision, run in runs.items():
                seconds = seconds_per_step(run.trainer.fitter, replay_schedule(run, episode), SECONDS)
                milliseconds[precision].append(round(1000 * seconds, 1))
    speed_up = {name: round(median(milliseconds["avalanche"]) / median(milliseconds[name]), 2) for name in runs}
    report(threads=torch.get_num_threads(), milliseconds=milliseconds, speed_up=speed_up)


if __name__ == "__main__":
    main()
