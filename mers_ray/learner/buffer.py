"""The replay buffer: for each class, the head of a ranking of its training images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mers_ray.data.scenario import Scenario

Positions = list[int] | np.ndarray


def quotas(capacity: int, class_sizes: Sequence[int]) -> list[int]:
    """Deal the places to the classes in turn, earliest first, passing over those with no image left.

    So a quota never grows as classes arrive, and a ranking that was cut never has to be extended.
    """
    sizes = np.array(class_sizes)
    low, high = 0, int(sizes.max())
    while low < high:  # the most whole rounds of dealing that fit
        rounds = (low + high + 1) // 2
        low, high = (rounds, high) if np.minimum(sizes, rounds).sum() <= capacity else (low, rounds - 1)
    dealt = np.minimum(sizes, low)
    dealt[np.flatnonzero(sizes > low)[: capacity - dealt.sum()]] += 1
    return dealt.tolist()


@dataclass
class Buffer:
    exemplars: list[Positions] = field(default_factory=list)  # among each class's training images
    logits: list[Tensor] = field(default_factory=list)  # row for row, if the method stores them

    def __len__(self) -> int:
        return sum(map(len, self.exemplars))

    def updated(
        self, quotas: Sequence[int], rankings: Mapping[int, Positions], logits: Mapping[int, Tensor]
    ) -> "Buffer":
        """Give some classes, old or new, these rankings and logits, and cut every class to its quota."""
        all_rankings, all_logits = (
            {**dict(enumerate(self.exemplars)), **rankings},
            {**dict(enumerate(self.logits)), **logits},
        )
        return Buffer(
            [all_rankings[c][:quota] for c, quota in enumerate(quotas)],
            [all_logits[c][:quota] for c, quota in enumerate(quotas) if all_logits],
        )

    def keep_stored_logits(self, label: int, ranking: Positions, todays_logits: Tensor) -> Tensor:
        """The logits for a class's new ranking. An exemplar that stays keeps those from when it entered."""
        logits = todays_logits.clone()
        if label < len(self.logits):
            stored = dict(zip(self.exemplars[label], self.logits[label], strict=True))
            for row, position in enumerate(ranking):
                if position in stored:
                    logits[row] = stored[position]
        return logits

    def indices(self, by_class: Sequence[np.ndarray]) -> np.ndarray:
        """The exemplars' places in the data set, given those of each class's training images."""
        parts = [images[ranking] for ranking, images in zip(self.exemplars, by_class, strict=False)]
        return np.concatenate([np.zeros(0, dtype=np.int64), *parts])


def quotas_at(capacity: int, scenario: Scenario, episode: int) -> list[int]:
    """For each class that has arrived."""
    return quotas(capacity, scenario.counts(episode)[: scenario.classes(episode).stop].tolist())


def selects_after(capacity: int, scenario: Scenario, episode: int) -> bool:
    """Not after the last episode, since no metric depends on it, nor when the episode's classes get no place."""
    return episode < scenario.episodes - 1 and scenario.present(episode)[0] < capacity


def candidate_counts(capacity: int, scenario: Scenario) -> dict[int, int]:
    """For each episode that a selection follows, how many images it chooses from."""
    selections = [episode for episode in scenario.all_episodes if selects_after(capacity, scenario, episode)]
    return {episode: _count_candidates(capacity, scenario, episode) for episode in selections}


def _count_candidates(capacity: int, scenario: Scenario, episode: int) -> int:
    """The episode's images, and the exemplars of their classes."""
    arrived = scenario.counts(episode) - scenario.counts(episode - 1)
    stored = quotas_at(capacity, scenario, episode - 1) if episode > scenario.all_episodes.start else []
    return int(arrived.sum() + np.dot(stored, arrived[: len(stored)] > 0))
