"""A sweep's hours and disk, from timing a few real steps of each kind of work."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from mers_ray.common.hardware import set_up_torch
from mers_ray.embeddings.self_supervised import SelfSupervised
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.embed import compute_embedding
from mers_ray.learner.job import Job
from mers_ray.learner.run import Run
from mers_ray.plan.resources import Resources
from mers_ray.plan.workload import Piece, pieces_left
from mers_ray.store.folder import Store
from mers_ray.store.pictures import SHEET_CLASSES, SHEET_EXEMPLARS, SHEET_TILE
from mers_ray.store.stage import Stage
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
    work = {piece.key: (piece, job) for job in jobs for piece in pieces_left(job, store)}
    examples = {piece.kind: (piece, job) for piece, job in work.values()}
    with tempfile.TemporaryDirectory() as scratch:
        measured = {
            kind: _measure(Run(job, Store(Path(scratch)), device), job, piece)
            for kind, (piece, job) in examples.items()
        }
    seconds: dict[str, float] = defaultdict(float)
    kept, working = sum(map(_kept_by_run, jobs)), 0
    for piece, job in work.values():
        seconds_per_image, size = measured[piece.kind]
        seconds[piece.label] += piece.images * seconds_per_image
        if piece.label == "training":
            kept, working = kept + size * piece.shared, max(working, 3 * size)
        else:
            kept += size * len(job.scenario.train_indices(piece.episode))
    return Forecast(dict(seconds), kept, working)


def seconds_per_step(fitter: Fitter, schedule: Schedule, seconds: float = TIMING_SECONDS) -> float:
    """After a warm-up, and as a graph where training would use one."""
    device = fitter.optimizer.lr.device
    steps, others = (torch.from_numpy(schedule.draw(epoch)).to(device) for epoch in (0, 1))
    fitter.network.train()
    step = fitter.fast_step(steps[0], others[-1], Stage())
    fitter.optimizer.lr.fill_(schedule.lr(0))
    step(others[0])
    fitter.optimizer.lr.item()  # waits for the device
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        step(steps[count % len(steps)])
        count += 1
    fitter.optimizer.lr.item()
    return (time.perf_counter() - started) / count


def replay_schedule(run: Run, episode: int) -> Schedule:
    """An episode's schedule, with the first images of each earlier class standing in for exemplars."""
    earlier = run.scenario.train[: run.scenario.classes(episode).start] if run.config.buffer_size else []
    quota = max(1, run.config.buffer_size // max(1, len(earlier)))
    exemplars = [list(range(min(quota, len(images)))) for images in earlier[: run.config.buffer_size]]
    return run.trainer.begin(episode, Buffer(exemplars))


def _measure(run: Run, job: Job, piece: Piece) -> tuple[float, int]:
    """The seconds for one image, and the bytes of the weights or of one image's vector."""
    if piece.label == "training":
        schedule = replay_schedule(run, piece.episode)
        size = sum(tensor.nbytes for tensor in run.network.state_dict().values())
        return seconds_per_step(run.trainer.fitter, schedule) / schedule.draw(0).shape[1], size
    (embedding,) = (embedding for embedding in job.config.embeddings if embedding.name == piece.label)
    given, images = job.embedding_inputs(embedding, piece.episode), run.images[job.scenario.train_indices(0)]
    if isinstance(embedding, SelfSupervised):
        backbone, fitter = embedding.fitter(images, given["training"])
        schedule = embedding.schedule(images, given["training"], given["seed"])
        return seconds_per_step(fitter, schedule) / schedule.draw(0).shape[1], 4 * backbone.width
    stage = Stage()
    vectors = compute_embedding(embedding, images[:SAMPLE_IMAGES], given, stage)["vectors"]
    passes = piece.images / len(job.scenario.train_indices(piece.episode))
    return stage.seconds / len(vectors) / passes, vectors[0].nbytes


def _kept_by_run(job: Job) -> int:
    if not job.config.selector:
        return RECORD_BYTES
    scenario = job.scenario
    points = sum(map(len, scenario.train[: scenario.classes(scenario.episodes - 1).start]))
    tiles = min(job.config.buffer_size, min(len(scenario.classes(0)), SHEET_CLASSES) * SHEET_EXEMPLARS)
    sheet = tiles * min(SHEET_TILE, scenario.image_shape[0]) ** 2 * scenario.image_shape[2]
    return RECORD_BYTES + 2 * sheet + 4 * points * len(job.config.embeddings)  # MLflow has the sheet too
