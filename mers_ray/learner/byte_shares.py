"""Sharing a buffer's bytes evenly among the classes."""

from collections.abc import Sequence

import numpy as np


def deal_bytes(limit: int, sizes: Sequence[np.ndarray]) -> list[int]:
    """Return how many exemplars each class keeps. `sizes` has each exemplar's bytes, by class and in ranked order.

    The next exemplar always goes to the class that would then have the fewest bytes, and in a tie to the earliest. So
    each class gets all that fits into its even share, and the bytes that are left over go to as many more exemplars as
    fit. If all exemplars have one size, these are the quotas of the `balanced` policy.
    """
    offers = []
    for label, of_class in enumerate(sizes):
        totals = np.cumsum(of_class)
        offers += [(total, label, place) for place, total in enumerate(totals[totals <= limit].tolist())]
    counts, left = [0] * len(sizes), float(limit)
    for _, label, place in sorted(offers):
        if place == counts[label] and sizes[label][place] <= left:  # a class never skips an image of its ranking
            counts[label] += 1
            left -= sizes[label][place]
    return counts
