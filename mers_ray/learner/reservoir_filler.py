"""What a run with a reservoir has in its buffer between episodes. It takes the place of `BufferFiller`."""

import numpy as np

from mers_ray.data.positions import by_class
from mers_ray.learner.buffer import Buffer
from mers_ray.learner.learner import Learner
from mers_ray.store.records import EpisodeRecord
from mers_ray.training.reservoir import Reservoir


class ReservoirFiller:
    def __init__(self, learner: Learner, reservoir: Reservoir) -> None:
        self._scenario, self._method, self._reservoir = learner.scenario, learner.method, reservoir
        self.buffer = Buffer()  # stays empty: the reservoir's content follows from the seed, so it is not saved

    def replayed_in(self, episode: int) -> Buffer:
        return self.kept_after(episode if self._method.selects_before_training else episode - 1)

    def kept_after(self, episode: int) -> Buffer:
        scenario, held = self._scenario, self._reservoir.after(episode)
        classes = list(range(np.count_nonzero(scenario.counts(episode))))
        members = by_class(scenario.labels[held], classes)
        return Buffer([np.flatnonzero(np.isin(scenario.train[c], held[members[c]])) for c in classes])

    def refill(self, episode: int, outcome: EpisodeRecord) -> None:
        """Record what the reservoir holds of each class. The training steps have already filled it."""
        buffer, scenario = self.kept_after(episode), self._scenario
        outcome.present = list(range(len(buffer.exemplars)))
        outcome.class_sizes = scenario.counts(episode)[outcome.present].tolist()
        outcome.exemplars = [list(map(int, positions)) for positions in buffer.exemplars]
