"""What was recorded, and how far a run may be from it."""

import json
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("recorded.json")
# Shares of a quantity's size. Between AVX-512, AVX2 and SSE kernels, losses differ by up to 4e-6. Weights differ
# by up to 2e-3, because rounding can switch a ReLU and so change a gradient.
TOLERANCE = 2e-4
WEIGHT_TOLERANCE = 1e-2
FOLLOW_THE_WEIGHTS = ("changes of the weights", "embeddings", "vectors", "vectors around their mean")


def read_recorded():
    return json.loads(RECORDED.read_text())


def differences(expected, found):
    """The names of the quantities that differ."""
    return [name for name in expected if not _is_same(name, _leaves(expected[name]), _leaves(found[name]))]


def _is_same(name, expected, found):
    if len(expected) != len(found) or not all(isinstance(value, float) for value in expected):
        return expected == found
    tolerance = WEIGHT_TOLERANCE if name in FOLLOW_THE_WEIGHTS else TOLERANCE
    return np.linalg.norm(np.subtract(found, expected)) <= tolerance * np.linalg.norm(expected)


def _leaves(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list) else [value]
