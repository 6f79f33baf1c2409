"""What a function that draws a figure is given."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from mers_ray.report.marking import figure_notes
from mers_ray.report.results import Results
from mers_ray.report.style import Styles
from mers_ray.report.tables import sizes_of
from mers_ray.results.run_list import output_folder
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord


@dataclass(frozen=True)
class View:
    """The runs of one table, and the styles in which their arms are drawn."""

    results: Results
    table: str
    styles: Styles

    @cached_property
    def planned(self) -> pd.DataFrame:
        runs = self.results.runs
        return runs[(runs.table == self.table) & ~runs.is_bound]

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self.planned[self.planned.status == "finished"]

    @property
    def title(self) -> str:
        return self.label(self.table)

    def label(self, arm: object) -> str:
        return self.results.label(arm)

    def notes(self, sizes: list | None = None, sign: str = "Ringed") -> list[str]:
        """Return the notes on marks for a figure of these buffer sizes, or by default of all sizes."""
        shown = self.planned if sizes is None else self.planned[self.planned.buffer_size.isin(sizes)]
        return figure_notes(self.results, shown, sign)

    @cached_property
    def smallest(self) -> pd.DataFrame:
        """The runs at the smallest buffer, where the selector matters most."""
        return self.runs[self.runs.buffer_size == sizes_of(self.runs)[0]]

    @cached_property
    def store(self) -> Store:
        assert self.results.folder is not None  # `write_report` has refused a sweep without one
        return Store(output_folder(self.results.folder))

    def records(self, runs: pd.DataFrame) -> dict[str, RunRecord]:
        """Given one run of each arm, return by arm the records of those that have begun."""
        records = {arm: self.store.record(run_id) for arm, run_id in zip(runs.arm, runs.run_id, strict=True)}
        return {arm: record for arm, record in records.items() if record}
