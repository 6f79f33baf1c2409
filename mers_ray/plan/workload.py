"""A job's long computations and their sizes, for ordering trials and telling the time left."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from mers_ray.data.scenario import count_classes
from mers_ray.learner.config import REPLAY_SETTINGS, RunConfig
from mers_ray.learner.job import Job
from mers_ray.learner.run import selects_after
from mers_ray.store.folder import Store
from mers_ray.training.sampling import steps_per_epoch


@dataclass(frozen=True)
class Piece:
    key: str
    episode: int
    label: str  # `training`, or an embedding's name
    kind: str  # pieces of one kind take the same time for each image
    images: int  # that pass through a network
    shared: bool


def pieces(job: Job) -> list[Piece]:
    config, train, found = job.config, job.config.train, []
    network = f"{config.model} {job.scenario.image_shape} {train.precision} {train.batch_size}"
    for episode in range(job.scenario.episodes):
        count = sum(len(job.scenario.train[c]) for c in job.scenario.classes(episode))
        draws = config.replay_draws if episode else ()
        images = train.epochs * steps_per_epoch(count, train.batch_size) * (train.batch_size + sum(draws))
        kind = f"{(config.method, draws, train.joint_batch) if draws else ''} {network}"
        found.append(Piece(job.training_key(episode), episode, "training", kind, images, shared=episode == 0))
        for embedding in config.embeddings:
            if "classifier" not in embedding.needs and selects_after(config, job.scenario, episode):
                passes = 2 * config.ssl.epochs if config.ssl and "training" in embedding.needs else 1
                key, kind = (
                    job.embedding_key(embedding, episode),
                    f"{embedding!r} {config.ssl and config.ssl.batch_size} {network}",
                )
                found.append(Piece(key, episode, embedding.name, kind, passes * count, shared=True))
    return found


def pieces_left(job: Job, store: Store) -> list[Piece]:
    done = len(record.episodes) if (record := store.record(job.run_id)) else 0
    return [p for p in pieces(job) if p.episode >= done and not (p.shared and store.has_shared(p.key))]


def in_running_order(jobs: Iterable[Job]) -> list[Job]:
    """Jobs that start from the same first episode are spread apart, so that trials seldom wait for it."""
    seen: Counter[str] = Counter()
    turns = {}
    for job in jobs:
        turns[job] = seen[job.training_key(0)]
        seen[job.training_key(0)] += 1
    return sorted(turns, key=turns.__getitem__)


@dataclass(frozen=True)
class Sharing:
    """How often runs need a piece, and how many different ones there are."""

    first_episodes: int
    ssl_trainings: int
    ssl_uses: int


def count_sharing(configs: Iterable[RunConfig]) -> Sharing:
    """From the settings alone, so that it needs no data."""
    first_episodes, trainings, uses = set(), set(), 0
    for config in configs:
        data = config.data
        first_episodes.add(
            repr((data, config.model, config.train.model_dump(exclude=set(REPLAY_SETTINGS)), config.seed))
        )
        per_episode = (count_classes(data, data.class_count) or 0) // data.episodes
        episodes = [episode for episode in range(data.episodes - 1) if episode * per_episode < config.buffer_size]
        for embedding in config.embeddings:
            if "training" in embedding.needs and "classifier" not in embedding.needs:
                images = data.model_dump(exclude={"crop_padding", "test_per_class"})
                key = repr((images, embedding, config.model, config.ssl, config.train.precision, config.seed))
                trainings |= {(key, episode) for episode in episodes}
                uses += len(episodes)
    return Sharing(len(first_episodes), len(trainings), uses)
