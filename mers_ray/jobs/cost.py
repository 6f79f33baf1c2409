"""A job's long computations and their sizes, for ordering trials and telling the time left."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from mers_ray.data.order import count_classes
from mers_ray.data.scenario import PRETRAINING
from mers_ray.jobs.job import Job, first_episode_settings
from mers_ray.learner.buffer import candidate_counts
from mers_ray.learner.config import RunConfig
from mers_ray.learner.pretraining import pretraining_config
from mers_ray.store.folder import Store
from mers_ray.training.sampling import steps_per_epoch


@dataclass(frozen=True)
class WorkItem:
    key: str
    episode: int
    label: str  # `training`, `pretraining`, or an embedding's name
    kind: str  # items of one kind take the same time for each image
    images: int  # that pass through a network
    shared: bool

    def is_behind(self, episodes_done: int) -> bool:
        return max(self.episode, 0) < episodes_done  # pretraining is saved with the first episode


def work_items(job: Job) -> list[WorkItem]:
    config, scenario, train, found = job.config, job.scenario, job.config.train, []
    network = f"{config.model} {scenario.image_shape} {train.precision} {train.batch_size}"
    candidates = candidate_counts(config.capacity, scenario)
    ssl_passes = 2 * config.ssl.epochs if config.ssl else 0
    extra = ssl_passes * sum(candidates.values()) // scenario.episodes if config.equal_compute else 0
    for episode in scenario.all_episodes:
        is_first = episode == scenario.all_episodes.start
        draws = () if is_first else config.replay_draws
        if not config.budget:
            count = int((scenario.counts(episode) - scenario.counts(episode - 1)).sum())
            images = train.epochs * steps_per_epoch(count, train.batch_size) * (train.batch_size + sum(draws)) + extra
        elif episode == PRETRAINING:
            images = config.budget.pretrain_iterations * train.batch_size
        else:
            images = config.budget.iterations * train.batch_size + extra
        label = "pretraining" if episode == PRETRAINING else "training"
        way = (config.method, draws, train.joint_batch) if draws else config.recipe if episode > 0 else label
        found.append(WorkItem(job.training_key(episode), episode, label, f"{way} {network}", images, is_first))
        for embedding in config.embeddings:
            if "classifier" not in embedding.needs and episode in candidates:
                images = candidates[episode] * (ssl_passes if "training" in embedding.needs else 1)
                kind = f"{embedding!r} {config.ssl and config.ssl.batch_size} {network}"
                found.append(
                    WorkItem(job.embedding_key(embedding, episode), episode, embedding.name, kind, images, True)
                )
    return found


def work_left(job: Job, store: Store) -> list[WorkItem]:
    done = len(record.episodes) if (record := store.record(job.run_id)) else 0
    return [p for p in work_items(job) if not p.is_behind(done) and not (p.shared and store.has_shared(p.key))]


def in_running_order(jobs: Iterable[Job]) -> list[Job]:
    """Jobs that start from the same first episode are spread apart, so that trials seldom wait for it."""
    seen: Counter[str] = Counter()
    turns = {}
    for job in jobs:
        first = job.training_key(job.scenario.all_episodes.start)
        turns[job] = seen[first]
        seen[first] += 1
    return sorted(turns, key=turns.__getitem__)


@dataclass(frozen=True)
class Sharing:
    """How often runs need an item, and how many different ones there are."""

    starts: int  # first episodes or, where there is one, pretrainings
    ssl_trainings: int
    ssl_uses: int


def count_sharing(configs: Iterable[RunConfig]) -> Sharing:
    """From the settings alone, so that it needs no data."""
    starts, trainings, uses = set(), set(), 0
    for config in configs:
        data, first = config.data, pretraining_config(config) if config.data.pretrain_classes else config
        recipe = first.recipe and (first.recipe.sampler, first.recipe.correction)
        seen = data.model_dump(exclude={"stream", "episodes"} if data.pretrain_classes else set())
        starts.add(repr((seen, first_episode_settings(first), recipe, first.equal_compute and first.capacity)))
        streamed = (count_classes(data, data.class_count) or data.pretrain_classes) - data.pretrain_classes
        recur = data.stream != "class"
        episodes = [PRETRAINING] * bool(data.pretrain_classes) + [
            episode
            for episode in range(data.episodes - 1)
            if data.pretrain_classes + (0 if recur else episode * streamed // data.episodes) < config.capacity
        ]
        for embedding in config.embeddings:
            if "training" in embedding.needs and "classifier" not in embedding.needs:
                images = data.model_dump(exclude={"crop_padding", "test_per_class"})
                key = repr((images, embedding, config.model, config.ssl, config.train.precision, config.seed))
                trainings |= {(key, episode, recur and episode > 0 and repr(config.settings)) for episode in episodes}
                uses += len(episodes)
    return Sharing(len(starts), len(trainings), uses)
