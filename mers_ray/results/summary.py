"""Means over seeds, by selector and buffer size. Runs that differ in anything else are never averaged."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import sqrt
from statistics import fmean, stdev

from mers_ray.results.names import BufferSize, full_arm_name, table_name
from mers_ray.results.rows import FlatSettings


@dataclass
class Cell:
    values: dict[int, float] = field(default_factory=dict)  # by seed
    missing: list[int] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return fmean(self.values.values())

    @property
    def standard_error(self) -> float | None:
        return stdev(self.values.values()) / sqrt(len(self.values)) if len(self.values) > 1 else None

    def __str__(self) -> str:
        text = f"{self.mean:.2f}" if self.values else "–"
        text += "" if self.standard_error is None else f" ± {self.standard_error:.2f}"
        return f"{text} ({len(self.values)} of {len(self.values) + len(self.missing)})" if self.missing else text


Table = dict[str, dict[BufferSize, Cell]]  # by arm, then by buffer size


def summarise(runs: Iterable[tuple[FlatSettings, float | None]], varying: Sequence[str]) -> dict[str, Table]:
    """A table for each method and each value of the other settings. None marks an unfinished run."""
    tables: dict[str, Table] = defaultdict(lambda: defaultdict(lambda: defaultdict(Cell)))
    for settings, value in runs:
        cell = tables[table_name(settings, varying)][full_arm_name(settings, varying)][settings["buffer_size"]]
        if value is None:
            cell.missing.append(settings["seed"])
        else:
            cell.values[settings["seed"]] = value
    return {name: {arm: dict(cells) for arm, cells in table.items()} for name, table in tables.items()}
