"""Finding each class's images among the labels of a split."""

import numpy as np


def by_class(labels: np.ndarray, classes: list[int]) -> list[np.ndarray]:
    """For each of `classes`, return the positions in `labels` that have that class."""
    order = np.argsort(labels, kind="stable")
    starts, stops = (np.searchsorted(labels[order], classes, side) for side in ("left", "right"))
    return [order[start:stop] for start, stop in zip(starts, stops, strict=True)]
