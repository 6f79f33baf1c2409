"""When a run selects, from how many images, and each class's quota. It follows from the settings and the data alone."""

from functools import lru_cache

import numpy as np

from mers_ray.common.errors import SettingError
from mers_ray.common.state import fresh_copy
from mers_ray.data.scenario import Scenario
from mers_ray.learner.config import RunConfig


class BufferPlan:
    def __init__(self, config: RunConfig, scenario: Scenario) -> None:
        self._config, self._scenario = config, scenario
        self._ranks_old_classes = bool(config.selector and config.selector.ranks_old_classes)
        self._quotas = _quotas_of(scenario, config.capacity, type(config.buffer_policy), repr(config.buffer_policy))

    def quotas(self, episode: int) -> list[int]:
        """For each class that has arrived by the end of the episode."""
        if episode not in self._quotas:
            self._quotas[episode] = self._ask_the_policy(episode)
        return self._quotas[episode]

    def selects_after(self, episode: int) -> bool:
        """Not if the classes to rank get no place. Nor after the last episode, unless the method then looks."""
        is_last = episode == self._scenario.episodes - 1
        if not self._config.capacity or (is_last and not self._config.method.needs_last_selection):
            return False
        quotas = self.quotas(episode)
        return any(quotas if self._ranks_old_classes else (quotas[label] for label in self._scenario.present(episode)))

    def ranks_exemplars(self, episode: int) -> bool:
        """Whether the candidates may include exemplars from earlier episodes, and so differ from run to run."""
        if self._ranks_old_classes:
            return episode > self._scenario.all_episodes.start
        return self._scenario.classes_recur and episode > 0

    def candidate_counts(self) -> dict[int, int]:
        """For each episode that a selection follows, how many images it chooses from."""
        scenario, counts = self._scenario, {}
        for episode in filter(self.selects_after, scenario.all_episodes):
            arrived = scenario.counts(episode) - scenario.counts(episode - 1)
            counts[episode] = int(arrived.sum())
            if self.ranks_exemplars(episode):
                stored = np.array(self.quotas(episode - 1))
                is_ranked_again = (arrived[: len(stored)] > 0) | self._ranks_old_classes
                counts[episode] += int(stored[is_ranked_again].sum())
        return counts

    def _ask_the_policy(self, episode: int) -> list[int]:
        policy, capacity, arrivals = (
            self._config.buffer_policy,
            self._config.capacity,
            self._scenario.class_arrivals(episode),
        )
        sizes = self._scenario.counts(episode)[: len(arrivals)]
        quotas = np.asarray(fresh_copy(policy).quotas(capacity, sizes.copy(), arrivals))
        if quotas.shape != sizes.shape or quotas.dtype.kind not in "iu" or quotas.min() < 0 or quotas.sum() > capacity:
            raise SettingError(
                "buffer_policy",
                f"'{policy.name}' has to give {len(sizes)} classes a whole number of places each, and {capacity} at "
                f"most in all. It gave {quotas.tolist()}.",
            )
        return np.minimum(quotas, sizes).tolist()


@lru_cache(maxsize=256)
def _quotas_of(scenario: Scenario, capacity: int, policy: type, settings: str) -> dict[int, list[int]]:
    """By episode, as far as they have been worked out. Thousands of a sweep's runs have the same."""
    return {}
