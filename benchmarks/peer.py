"""Avalanche's ER-ACE, set up as a run of ours. Needs the `peers` extra."""

import copy
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.models import IncrementalClassifier
from avalanche.training import ER_ACE
from avalanche.training.plugins import EvaluationPlugin, LRSchedulerPlugin
from torchvision import transforms

from benchmarks.support import CPU
from mers_ray.data.decoded import Split
from mers_ray.jobs.forecast import example_trainer
from mers_ray.jobs.job import Job


class Images(torch.utils.data.Dataset):
    def __init__(self, split: Split, by_class: list[np.ndarray]) -> None:
        self.images = split.images[np.concatenate(by_class)]
        self.targets = np.repeat(range(len(by_class)), list(map(len, by_class))).tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple:
        return transforms.functional.to_pil_image(self.images[index]), self.targets[index]


def avalanche_like(job: Job, *plugins: Any) -> tuple[ER_ACE, Any]:
    """The strategy and the benchmark. It has our backbone's first weights, and all else is Avalanche's own."""
    scenario, train, backbone = job.scenario, job.config.train, example_trainer(job, 0, CPU).network.backbone
    network = torch.nn.Sequential(copy.deepcopy(backbone.body), IncrementalClassifier(backbone.width))
    network.to(memory_format=torch.contiguous_format)
    plain = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    augment = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), plain])
    splits = Images(scenario.train_split, scenario.train), Images(scenario.test_split, scenario.test)
    benchmark = nc_benchmark(
        *splits, scenario.episodes, False, shuffle=False, train_transform=augment, eval_transform=plain
    )
    optimizer = torch.optim.SGD(
        network.parameters(), train.lr, train.momentum, weight_decay=train.weight_decay, nesterov=train.nesterov
    )
    decay = LRSchedulerPlugin(torch.optim.lr_scheduler.StepLR(optimizer, train.lr_step, train.lr_decay))
    strategy = ER_ACE(
        model=network,
        optimizer=optimizer,
        mem_size=job.config.buffer_size,
        batch_size_mem=train.replay_batch_size,
        train_mb_size=train.batch_size,
        train_epochs=train.epochs,
        plugins=[decay, *plugins],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    return strategy, benchmark
