"""Reservoir sampling (Vitter, 1985): at any time, every image so far has the same chance to be in the buffer.

The n-th image to arrive takes a random place with probability size / n. An episode's images arrive in the order of
its first epoch. The network plays no part, so the whole course follows from the seed, and nothing has to be saved.
"""

import numpy as np

from mers_ray.common.randomness import stream
from mers_ray.data.scenario import Scenario


class Reservoir:
    """Its places are 0 to size − 1. The place `size` stands for none."""

    def __init__(self, scenario: Scenario, size: int, seed: int) -> None:
        self.size = min(size, int(scenario.counts(scenario.episodes - 1).sum()))
        self._scenario, self._seed = scenario, seed

    def arrivals(self, episode: int) -> tuple[np.ndarray, np.ndarray]:
        """The episode's images as they arrive, and the place that each takes."""
        indices = self._scenario.train_indices(episode)
        images = indices[stream(self._seed, "order", episode, 0).permutation(len(indices))]
        earlier = self.arrived_before(episode) + np.arange(len(images))  # for each, how many came before it
        drawn = stream(self._seed, "reservoir", episode).integers(earlier + 1)
        return images, np.where(earlier < self.size, earlier, np.minimum(drawn, self.size))

    def arrived_before(self, episode: int) -> int:
        return int(self._scenario.counts(episode - 1).sum())

    def after(self, episode: int) -> np.ndarray:
        """The image in each place that is filled."""
        held = np.zeros(self.size + 1, dtype=np.int64)
        for earlier in range(self._scenario.all_episodes.start, episode + 1):
            images, places = self.arrivals(earlier)
            held[self.last_takers(places)] = images
        return held[: min(self.size, self.arrived_before(episode + 1))]

    def last_takers(self, places: np.ndarray) -> np.ndarray:
        """The same places, but with none for each image that a later one of these pushes out."""
        _, from_the_end = np.unique(places[::-1], return_index=True)
        lasting, kept = len(places) - 1 - from_the_end, np.full_like(places, self.size)
        kept[lasting] = places[lasting]
        return kept
