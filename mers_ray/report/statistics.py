"""Paired differences over seeds, and the correction for making many of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


@dataclass(frozen=True)
class Paired:
    """With fewer than two pairs there is no interval and no p-value: they are NaN."""

    seeds: int
    difference: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan


def paired(differences: ArrayLike) -> Paired:
    """The mean difference, its 95% t interval, and the two-sided p-value of a paired t-test."""
    values = np.asarray(differences, dtype=float)
    count = len(values)
    if count < 2:
        return Paired(count, values[0] if count else np.nan)
    mean, error = values.mean(), values.std(ddof=1) / np.sqrt(count)
    margin = stats.t.ppf(0.975, count - 1) * error
    p = 2 * stats.t.sf(abs(mean) / error, count - 1) if error else float(mean == 0)
    return Paired(count, mean, mean - margin, mean + margin, float(p))


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's step-down correction. NaN stands for no test, and is not counted."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
