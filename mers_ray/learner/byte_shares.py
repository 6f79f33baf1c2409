"""Sharing a buffer's bytes evenly among the classes."""

from collections.abc import Sequence

import numpy as np


def deal_bytes(limit: int, sizes: Sequence[np.ndarray]) -> list[int]:
    """How many exemplars each class keeps, given the bytes of each one in the order of the class's ranking.

    The next place always goes to the class that then has the fewest bytes, and in a tie to the earliest. So each class
    gets all that fits into its even share, and what is left over goes to as many further exemplars as it pays for.
    If all have one size, these are the quotas of the `balanced` policy.
    """
    offers = []
    for label, of_class in enumerate(sizes):
        totals = np.cumsum(of_class)
        offers += [(total, label, place) for place, total in enumerate(totals[totals <= limit].tolist())]
    counts, left = [0] * len(sizes), float(limit)
    for _, label, place in sorted(offers):
        if place == counts[label] and sizes[label][place] <= left:  # a class keeps the head of its ranking, with no gap
            counts[label] += 1
            left -= sizes[label][place]
    return counts
