"""A sweep's results, in its own folder `runs/NAME` and on the terminal."""

import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from mers_ray.cli.terminal import command_line, print_tables
from mers_ray.results.metrics import final_metrics
from mers_ray.results.roster import Roster, write_roster
from mers_ray.results.rows import result_row, write_results
from mers_ray.results.summary import summarise
from mers_ray.store.folder import Store
from mers_ray.tracking.location import is_server, runs_page, tracking_uri
from mers_ray.tracking.tracker import Tracker

REWRITE_SECONDS = 30.0


class Outputs:
    def __init__(self, out: Path, roster: Roster) -> None:
        self.folder, self.store, self.roster = out / roster.name, Store(out), roster
        self.varying = roster.varying
        self._rows: dict[str, dict] = {}
        self._written = 0.0

    def begin(self) -> None:
        write_roster(self.folder, self.roster)
        self.write()

    def write_if_due(self) -> None:
        if time.monotonic() - self._written >= REWRITE_SECONDS:
            self.write()

    def write(self) -> None:
        for run_id, settings in self.roster.runs.items():
            if run_id not in self._rows and (record := self.store.record(run_id)) and record.finished:
                self._rows[run_id] = result_row(settings, record, self.roster.prices, self.varying)
        rows = [self._rows[run_id] for run_id in self.roster.runs if run_id in self._rows]
        write_results(self.folder / "results.csv", rows, self.varying)
        self._written = time.monotonic()

    def print_results(self, console: Console, run_ids: Sequence[str]) -> None:
        """The tables of the runs that this command was asked for."""
        records = {run_id: self.store.record(run_id) for run_id in run_ids}
        faa = {key: final_metrics(record)["faa"] for key, record in records.items() if record and record.finished}
        if faa:
            runs = [(self.roster.runs[run_id], faa.get(run_id)) for run_id in run_ids]
            tables = summarise(runs, self.roster.grid_keys(list(self.roster.runs.values())))
            split = " on validation data" if any(settings["data.validation"] for settings, _ in runs) else ""
            print_tables(console, tables, f"final average accuracy (%){split}")

    def print_next_steps(self, console: Console, tracker: Tracker) -> None:
        console.print(f"\nEvery run: {self.folder / 'results.csv'}")
        console.print(f"Report:    {command_line('mers_ray.report', self.folder)}")
        if tracker.problem or tracker.experiment_id is None:
            console.print(f"MLflow is not up to date ({tracker.problem}). The same command fills it in from the store.")
        elif is_server(uri := tracking_uri(self.folder.parent)):
            console.print(f"MLflow:    {runs_page(uri, tracker.experiment_id)}")
        else:
            console.print(f"MLflow:    {command_line('mers_ray.ui', self.folder.parent)}")
