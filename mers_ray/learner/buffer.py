"""The replay buffer: for each class, the head of a ranking of its training images."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor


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
    exemplars: list[list[int]] = field(default_factory=list)  # positions among each class's training images
    logits: list[Tensor] = field(default_factory=list)  # row for row, if the method stores them

    def __len__(self) -> int:
        return sum(map(len, self.exemplars))

    def with_classes(self, old_quotas: Sequence[int], new: "Buffer") -> "Buffer":
        """Cut the old classes to their quotas, and put the new ones after them."""
        exemplars = [ranking[:quota] for ranking, quota in zip(self.exemplars, old_quotas, strict=True)]
        logits = [rows[:quota] for rows, quota in zip(self.logits, old_quotas, strict=False)]
        return Buffer(exemplars + new.exemplars, logits + new.logits)

    def indices(self, by_class: Sequence[np.ndarray]) -> np.ndarray:
        """The exemplars' places in the data set, given those of each class's training images."""
        parts = [images[ranking] for ranking, images in zip(self.exemplars, by_class, strict=False)]
        return np.concatenate([np.zeros(0, dtype=np.int64), *parts])
