"""The replay buffer. For each class, it holds the first images of a ranking of that class's training images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

Positions = list[int] | np.ndarray


@dataclass
class Buffer:
    exemplars: list[Positions] = field(default_factory=list)  # positions among each class's training images
    logits: list[Tensor] = field(default_factory=list)  # a row for each exemplar, if the method stores them

    def __len__(self) -> int:
        return sum(map(len, self.exemplars))

    def updated(
        self, quotas: Sequence[int], rankings: Mapping[int, Positions], logits: Mapping[int, Tensor]
    ) -> "Buffer":
        """Give some classes, old or new, these rankings and logits, and cut every class to its quota."""
        all_rankings = dict(enumerate(self.exemplars)) | dict(rankings)
        all_logits = dict(enumerate(self.logits)) | dict(logits)
        buffer = Buffer()
        for label, quota in enumerate(quotas):
            buffer.exemplars.append(all_rankings[label][:quota])
            if all_logits:
                buffer.logits.append(all_logits[label][:quota])
        return buffer

    def keep_stored_logits(self, label: int, ranking: Positions, todays_logits: Tensor) -> Tensor:
        """Return the logits for a class's new ranking. An exemplar that stays keeps those that it was stored with."""
        logits = todays_logits.clone()
        if label < len(self.logits):
            stored = dict(zip(self.exemplars[label], self.logits[label], strict=True))
            for row, position in enumerate(ranking):
                if position in stored:
                    logits[row] = stored[position]
        return logits

    def indices(self, by_class: Sequence[np.ndarray]) -> np.ndarray:
        """Return the exemplars' indices in the data set. `by_class` has those of each class's training images."""
        parts = [images[ranking] for ranking, images in zip(self.exemplars, by_class, strict=False)]
        return np.concatenate([np.zeros(0, dtype=np.int64), *parts])
