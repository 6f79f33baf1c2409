"""Which samples a run sees, and in which episode. Classes are numbered in their order of arrival."""

from functools import cached_property

import numpy as np

from mers_ray.common.errors import SettingError, suggest
from mers_ray.common.randomness import stream
from mers_ray.data.base import Dataset
from mers_ray.data.decoded import Decoded
from mers_ray.store.files import digest


class Scenario:
    def __init__(self, dataset: Dataset, decoded: Decoded, seed: int) -> None:
        self.decoded = decoded
        self.episodes = dataset.episodes
        order = class_order(dataset, decoded.class_names, seed)
        self.class_names = [decoded.class_names[label] for label in order]
        self.image_shape: tuple[int, ...] = decoded.train.images.shape[1:]
        self.padding = min(self.image_shape[:2]) // 8 if dataset.crop_padding is None else dataset.crop_padding
        self.flip = dataset.flip

        # For each class, indices into `train_split` and `test_split`.
        self.train = [np.flatnonzero(decoded.train.labels == c)[: dataset.train_per_class] for c in order]
        self.train_split = decoded.train
        if dataset.validation:
            self.test_split = decoded.train
            parts = [_hold_out(indices, dataset.validation) for indices in self.train]
            self.train, self.test = [kept for kept, _ in parts], [held for _, held in parts]
        else:
            self.test_split = decoded.test
            self.test = [np.flatnonzero(decoded.test.labels == c)[: dataset.test_per_class] for c in order]
        for name, train, test in zip(self.class_names, self.train, self.test, strict=True):
            if not (len(train) and len(test)):
                raise SettingError(
                    "data.validation" if dataset.validation else "data.name",
                    f"the class '{name}' has {len(train)} images to train on and {len(test)} to score on. "
                    "It needs both.",
                )

    def classes(self, episode: int) -> range:
        size = len(self.class_names) // self.episodes
        return range(episode * size, (episode + 1) * size)

    def train_indices(self, episode: int) -> np.ndarray:
        """Class by class."""
        return np.concatenate([self.train[c] for c in self.classes(episode)])

    @cached_property
    def image_fingerprints(self) -> list[str]:
        """Of each episode's training images, without labels."""
        return [self.train_split.fingerprint(self.train_indices(e)) for e in range(self.episodes)]

    @cached_property
    def episode_fingerprints(self) -> list[str]:
        """Of each episode's labelled training and test images."""
        by_class = [
            (self.train_split.fingerprint(train), self.test_split.fingerprint(test))
            for train, test in zip(self.train, self.test, strict=True)
        ]
        return [digest([by_class[c] for c in self.classes(e)]) for e in range(self.episodes)]


def class_order(dataset: Dataset, names: list[str], seed: int) -> list[int]:
    """The data set's labels in their order of arrival."""
    order = dataset.class_order
    labels = _listed(order, names) if isinstance(order, tuple) else list(range(len(names)))
    labels = labels[: count_classes(dataset, len(names))]
    if order == "seed" or isinstance(order, int):
        return stream(seed if order == "seed" else int(order), "class order").permutation(labels).tolist()
    return labels


def count_classes(dataset: Dataset, available: int | None) -> int | None:
    """How many classes the run has, if that is known. Refuses episodes that cannot be formed."""
    if isinstance(dataset.class_order, tuple):
        available = len(dataset.class_order)
    if dataset.classes and available is not None and dataset.classes > available:
        raise SettingError("data.classes", f"there are only {available} classes. Set {available} or fewer.")
    count = dataset.classes or available
    if count is not None and count < 2:
        key = "data.classes" if dataset.classes else "data"
        raise SettingError(key, f"a classifier needs at least 2 classes, and there are {count}.")
    if count is not None and count % dataset.episodes:
        divisors = ", ".join(str(d) for d in range(1, count + 1) if count % d == 0)
        raise SettingError(
            "data.episodes",
            f"{count} classes do not split into {dataset.episodes} equal episodes. "
            f"Choose from {divisors}, or change data.classes.",
        )
    return count


def _listed(order: tuple[int | str, ...], names: list[str]) -> list[int]:
    key, labels = "data.class_order", []
    for item in order:
        if isinstance(item, str) and item not in names:
            raise SettingError(key, f"there is no class '{item}'. {suggest(item, names)}")
        if isinstance(item, int) and str(item) in names and names.index(str(item)) != item:
            raise SettingError(key, f"{item} could be a class's name or its position. Put names in quotes.")
        if isinstance(item, int) and not 0 <= item < len(names):
            raise SettingError(key, f"there is no class {item}. Positions run from 0 to {len(names) - 1}.")
        label = names.index(item) if isinstance(item, str) else item
        if label in labels:
            raise SettingError(key, f"the class {item!r} is listed twice. Remove one.")
        labels.append(label)
    return labels


def _hold_out(indices: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    # The same for every seed, so that no run trains on what another is scored on.
    shuffled = stream(0, "validation").permutation(indices)
    count = max(1, round(fraction * len(indices)))
    return np.sort(shuffled[count:]), np.sort(shuffled[:count])
