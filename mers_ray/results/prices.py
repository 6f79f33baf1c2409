"""Dollars from FLOPs and bytes, so that they depend on the run and not on the machine that did it."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat

from mers_ray.common.settings import Settings

DOLLARS = ("compute_dollars", "storage_dollars")


class Prices(Settings):
    """The defaults are those of Table 3 in the supplement of Prabhu et al. (2023)."""

    gpu_hour: NonNegativeFloat = 3.0
    gb_month: NonNegativeFloat = 0.02
    tflops: PositiveFloat = 7.0  # that the GPU sustains. The table's $35 for 8,000 iterations implies this
    months: NonNegativeFloat = 1.0

    def dollars(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """For one run's numbers, or for columns of them."""
        dollars = {"compute_dollars": metrics["flops"] / (self.tflops * 1e12) / 3600 * self.gpu_hour}
        if "stored_bytes" in metrics:
            dollars["storage_dollars"] = metrics["stored_bytes"] / 1e9 * self.gb_month * self.months
        return dollars
