"""A sweep's hours and disk, from timing a few real steps of each kind of work."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch

from mers_ray.common.hardware import set_up_torch
from mers_ray.config.resources import Resources
from mers_ray.embeddings.self_supervised import SelfSupervised
from mers_ray.jobs.cost import WorkItem, work_left
from mers_ray.jobs.job import Job
from mers_ray.jobs.migration import shared_work_to_rename
from mers_ray.learner.buffer import Buffer, quotas
from mers_ray.learner.embed import compute_embedding
from mers_ray.learner.pretraining import pretrainer
from mers_ray.learner.run import Run
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.store.folder import Store
from mers_ray.store.pictures import SHEET_CLASSES, SHEET_EXEMPLARS, SHEET_TILE
from mers_ray.training.fit import Fitter, Schedule

TIMING_SECONDS = 1.5
SAMPLE_IMAGES = 64
RECORD_BYTES = 60_000  # a run's JSON, and its rows and files in MLflow


@dataclass(frozen=True)
class Forecast:
    seconds: dict[str, float]  # by label. Evaluation and selection are small, and left out
    kept_bytes: int
    working_bytes: int  # a running trial's checkpoint and snapshot


def forecast(jobs: Sequence[Job], store: Store, resources: Resources) -> Forecast:
    device = set_up_torch(resources.cpus, resources.gpus > 0 and torch.cuda.is_available())
    from_0_2 = {new for old, new in shared_work_to_rename(store, jobs).items() if store.has_shared(old)}
    work = {item.key: (item, job) for job in jobs for item in work_left(job, store) if item.key not in from_0_2}
    examples = {item.kind: (item, job) for item, job in work.values()}
    with tempfile.TemporaryDirectory() as scratch:
        measured = {
            kind: _measure(Run(job, Store(Path(scratch)), device), job, item) for kind, (item, job) in examples.items()
        }
    seconds: dict[str, float] = defaultdict(float)
    kept, working = sum(map(_kept_by_run, jobs)), 0
    for item, job in work.values():
        seconds_per_image, size = measured[item.kind]
        seconds[item.label] += item.images * seconds_per_image
        if item.label in ("training", "pretraining"):
            kept, working = kept + size * item.shared, max(working, 3 * size)
        else:
            kept += size * len(job.scenario.train_indices(item.episode))
    return Forecast(dict(seconds), kept, working)


def seconds_per_step(fitter: Fitter, schedule: Schedule, seconds: float = TIMING_SECONDS) -> float:
    """After a warm-up, and as a graph where training would use one."""
    fitter.network.train()
    step, steps = fitter.fast_step(schedule, Checkpointer()), schedule.example()
    fitter.optimizer.lr.fill_(schedule.lr(0))
    step(*fitter.feed(steps[-1:]))
    fitter.optimizer.lr.item()  # waits for the device
    started, count = time.perf_counter(), 0
    for draws in chain.from_iterable(map(fitter.feed, repeat(steps))):
        step(draws)
        count += 1
        if time.perf_counter() - started >= seconds:
            break
    fitter.optimizer.lr.item()
    return (time.perf_counter() - started) / count


def replay_schedule(run: Run, episode: int) -> Schedule:
    """An episode's schedule, with the first images of each earlier class standing in for exemplars."""
    stored = run.scenario.counts(episode - 1)[: run.scenario.classes(episode).start].tolist()
    if stored and run.config.buffer_size != "all":
        stored = quotas(run.config.capacity, stored)
    return run.trainer.begin(episode, Buffer([np.arange(count) for count in stored]))


def _measure(run: Run, job: Job, item: WorkItem) -> tuple[float, int]:
    """The seconds for one of the item's images, and the bytes of the weights or of one image's vector."""
    if item.label in ("training", "pretraining"):
        size = sum(tensor.nbytes for tensor in run.network.state_dict().values())
        if not item.images:
            return 0, size
        if item.label == "training":
            trainer, schedule = run.trainer, replay_schedule(run, item.episode)
        else:
            trainer = pretrainer(job.config, job.scenario, run.pixels)
            schedule = trainer.begin(item.episode, Buffer())
        with_scoring = 1 + trainer.scoring_flops / trainer.fitter.step_cost(schedule.example()[0]).total
        return seconds_per_step(trainer.fitter, schedule) * schedule.steps * with_scoring / item.images, size
    (embedding,) = (embedding for embedding in job.config.embeddings if embedding.name == item.label)
    given, indices = job.embedding_inputs(embedding, item.episode), job.scenario.train_indices(item.episode)
    if isinstance(embedding, SelfSupervised):
        backbone, fitter = embedding.fitter(images := run.pixels[indices], given["training"])
        schedule = embedding.schedule(images, given["training"], given["seed"])
        return seconds_per_step(fitter, schedule) / schedule.draw(0).shape[1], 4 * backbone.width
    stage = Checkpointer()
    vectors = compute_embedding(embedding, run.pixels, indices[:SAMPLE_IMAGES], given, stage)["vectors"]
    return stage.seconds / len(vectors) / (item.images / len(indices)), vectors[0].nbytes


def _kept_by_run(job: Job) -> int:
    if not job.config.capacity:
        return RECORD_BYTES
    scenario = job.scenario
    points = int(scenario.counts(scenario.episodes - 2).sum())
    tiles = min(job.config.capacity, min(len(scenario.classes(0)), SHEET_CLASSES) * SHEET_EXEMPLARS)
    sheet = tiles * min(SHEET_TILE, scenario.image_shape[0]) ** 2 * scenario.image_shape[2]
    return RECORD_BYTES + 2 * sheet + 4 * points * len(job.config.embeddings)  # MLflow has the sheet too
