"""Estimating a sweep's time and disk space, by timing a few real steps of each kind of work."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mers_ray.common.hardware import set_up_torch
from mers_ray.config.resources import Resources
from mers_ray.data.pixels import Pixels
from mers_ray.data.scenario import PRETRAINING
from mers_ray.embeddings.self_supervised import SelfSupervised, SslTrainer
from mers_ray.jobs.cost import WorkItem, work_left
from mers_ray.jobs.job import Job
from mers_ray.jobs.migration import shared_work_to_rename
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.embed import compute_embedding, embedding_inputs
from mers_ray.learner.learner import Learner
from mers_ray.learner.pretraining import pretraining_learner
from mers_ray.learner.trainer import Trainer
from mers_ray.store.checkpointer import Checkpointer
from mers_ray.store.folder import Store
from mers_ray.store.pictures import SHEET_CLASSES, SHEET_EXEMPLARS, SHEET_TILE
from mers_ray.training.graph import fastest

TIMING_SECONDS = 1.5
SAMPLE_IMAGES = 64
PREDICTION_BYTES = 7  # for one test image after one episode, compressed
EPOCH_BYTES = 1000  # for one epoch's loss and learning rate, nearly all in MLflow's database
RECORD_BYTES = 60_000  # a run's JSON, and its rows and files in MLflow


@dataclass(frozen=True)
class Forecast:
    seconds: dict[str, float]  # by the work items' label. Evaluation and selection are quick, and are left out
    kept_bytes: int
    working_bytes: int  # a running trial's checkpoint and snapshot


def forecast(jobs: Sequence[Job], store: Store, resources: Resources) -> Forecast:
    device = set_up_torch(resources.cpus, resources.uses_gpu and torch.cuda.is_available())
    from_0_2 = {new for old, new in shared_work_to_rename(store, jobs).items() if store.has_shared(old)}
    work = {item.key: (item, job) for job in jobs for item in work_left(job, store) if item.key not in from_0_2}
    examples = {item.kind: (item, job) for item, job in work.values()}
    measured = {kind: _measure(job, item, device) for kind, (item, job) in examples.items()}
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


def seconds_per_step(trainer: Trainer | SslTrainer, seconds: float | None = None) -> float:
    """Time a training step after a warm-up. It runs as a CUDA graph if it would in real training."""
    step, draws = fastest(trainer.step, trainer.state, trainer.steps, notes=[]), trainer.example_draws()
    trainer.state.scale_lr(0)  # the same batch over and over must not lead to infinities, which are slow
    for _ in range(2):  # a graph is captured in the second
        step(draws)
    trainer.state.lr.item()  # waits for the device
    started, count = time.perf_counter(), 0
    while count == 0 or time.perf_counter() - started < (seconds or TIMING_SECONDS):
        step(draws)
        count += 1
    trainer.state.lr.item()
    return (time.perf_counter() - started) / count


def example_trainer(job: Job, episode: int, device: torch.device) -> Trainer:
    """Return a trainer for an episode of an untrained run. Each class's first images stand in for exemplars."""
    config, scenario = job.config, job.scenario
    pixels, classes = Pixels(scenario.train_split.images, device), len(scenario.class_names)
    if episode == PRETRAINING:
        return Trainer(pretraining_learner(config, scenario, pixels), episode, Buffer())
    buffer = Buffer()
    if config.has_reservoir or config.method.selects_before_training:
        buffer.exemplars = [np.arange(1) for _ in range(scenario.classes(episode).stop)]
    elif episode > scenario.all_episodes.start:
        is_unlimited = config.buffer_size == "all"
        counts = scenario.counts(episode - 1).tolist() if is_unlimited else job.buffer_plan.quotas(episode - 1)
        buffer.exemplars = [np.arange(count) for count in counts]
        buffer.logits = [torch.zeros(count, classes) for count in counts if config.method.stores_logits]
    return Trainer(Learner(config, scenario, pixels, classes), episode, buffer)


def _measure(job: Job, item: WorkItem, device: torch.device) -> tuple[float, int]:
    """Return the seconds that the item takes for one image, and the bytes of its weights or of one image's vector."""
    if item.label in ("training", "pretraining"):
        # Without iterations, pretraining only stores the weights.
        trainer = example_trainer(job, item.episode if item.images else 0, device)
        size = sum(tensor.nbytes for tensor in trainer.network.state_dict().values())
        if not item.images:
            return 0, size
        with_scoring = 1 + trainer.scoring_flops / trainer.step_cost.total
        return seconds_per_step(trainer) * trainer.steps * with_scoring / item.images, size
    (embedding,) = (embedding for embedding in job.config.embeddings if embedding.name == item.label)
    given, indices = embedding_inputs(embedding, job.config, item.episode), job.scenario.train_indices(item.episode)
    pixels = Pixels(job.scenario.train_split.images, device)
    if isinstance(embedding, SelfSupervised):
        ssl = SslTrainer(embedding, pixels[indices], given["training"], given["seed"])
        return seconds_per_step(ssl) / (2 * ssl.batch_size), 4 * ssl.backbone.width
    stopwatch = Checkpointer()
    vectors = compute_embedding(embedding, pixels, indices[:SAMPLE_IMAGES], given, stopwatch)["vectors"]
    passes_of_each_image = item.images / len(indices)
    return stopwatch.seconds / len(vectors) / passes_of_each_image, vectors[0].nbytes


def _kept_by_run(job: Job) -> int:
    scenario = job.scenario
    tested = sum(sum(map(len, scenario.test[: scenario.classes(one).stop])) for one in range(scenario.episodes))
    always = RECORD_BYTES + PREDICTION_BYTES * tested + EPOCH_BYTES * job.config.train.epochs * scenario.episodes
    if not job.buffer_plan.capacity:
        return always
    points = int(scenario.counts(scenario.episodes - 2).sum())
    tiles = min(job.buffer_plan.capacity, min(len(scenario.classes(0)), SHEET_CLASSES) * SHEET_EXEMPLARS)
    sheet = tiles * min(SHEET_TILE, scenario.image_shape[0]) ** 2 * scenario.image_shape[2]
    return always + 2 * sheet + 4 * points * len(job.config.embeddings)  # MLflow has the sheet too
