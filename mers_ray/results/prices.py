"""Dollars from FLOPs and bytes, so that they depend on the run and not on the machine that did it."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat

from mers_ray.common.settings import Settings

DOLLARS = ("compute_dollars", "storage_dollars")


class Prices(Settings):
    """The prices turn a run's FLOPs and bytes into dollars. Changing them computes no run again.

    The defaults are those of Table 3 in the supplement of Prabhu et al. (2023). Our bytes are decoded pixels unless the
    run has a codec, and so they are more than the JPEG files that the supplement counts.
    """

    gpu_hour: NonNegativeFloat = 3.0
    """Dollars for an hour of a GPU."""
    gb_month: NonNegativeFloat = 0.02
    """Dollars for storing a GB for a month."""
    tflops: PositiveFloat = 7.0
    """The TFLOP/s that the GPU sustains. With 7, ResNet-50 on ImageNet2K costs the 35 dollars of that table."""
    months: NonNegativeFloat = 1.0
    """How long the buffer is kept."""

    def dollars(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """For one run's numbers, or for columns of them."""
        dollars = {"compute_dollars": metrics["flops"] / (self.tflops * 1e12) / 3600 * self.gpu_hour}
        if "stored_bytes" in metrics:
            dollars["storage_dollars"] = metrics["stored_bytes"] / 1e9 * self.gb_month * self.months
        return dollars
