"""The FAA of ER-ACE with a random buffer, ours and Avalanche's, as in sweeps/cifar100_small.yaml.

Needs the `peers` extra. Its arguments are that sweep's `--set` assignments, as in data.name=folder data.root=cifar.
"""

import sys
from statistics import fmean

import torch

from benchmarks.peer import avalanche_like
from benchmarks.support import finish, report, scratch
from mers_ray.common.hardware import this_machine
from mers_ray.common.randomness import seeded_globals
from mers_ray.config.planner import make_plan
from mers_ray.config.sweep_file import SHIPPED, read_sweep
from mers_ray.jobs.job import Job
from mers_ray.jobs.making import make_jobs

# Avalanche keeps a class's first draw, and gives the replay batch a forward pass of its own.
AS_IN_AVALANCHE = [
    "method=er_ace",
    "buffer_size=40",
    "selector={name: random, redraw: false}",
    "train.joint_batch=false",
    "seed=[0, 1, 2]",
]


def theirs(job: Job) -> list[float]:
    """The last row of the accuracy matrix."""
    strategy, benchmark = avalanche_like(job)
    for episode in benchmark.train_stream:
        strategy.train(episode, drop_last=True)  # a last batch of two images would spoil BatchNorm
    strategy.model.eval()
    row = []
    with torch.no_grad():
        for episode in benchmark.test_stream:
            images, labels, _ = next(iter(torch.utils.data.DataLoader(episode.dataset, len(episode.dataset))))
            row.append(100 * (strategy.model(images).argmax(dim=1) == labels).double().mean().item())
    return row


def main() -> None:
    torch.set_num_threads(1)
    sweep = read_sweep(SHIPPED / "cifar100_small.yaml", [*AS_IN_AVALANCHE, *sys.argv[1:]])
    for job in make_jobs(make_plan(sweep, [this_machine()])):
        with scratch() as out, seeded_globals(job.config.seed):
            rows = {
                "avalanche": theirs(job),
                "ours": finish(job, out).record.episodes[-1].accuracy,
            }
        report(seed=job.config.seed, faa={name: round(fmean(row), 2) for name, row in rows.items()}, last_rows=rows)


if __name__ == "__main__":
    main()
