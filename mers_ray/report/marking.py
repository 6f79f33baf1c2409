"""Marks in figures: a ring around each point whose cell is marked in the tables, and notes that say why."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from mers_ray.report.results import Results, places
from mers_ray.results.marks import conditions_notes
from mers_ray.results.summary import Place

MOST_CELLS_NAMED = 6  # for one kind of mark


def is_marked(results: Results, runs: pd.DataFrame) -> bool:
    """Whether any of these runs, which make up one point of a figure, is in a marked cell."""
    return any(str(results.cells[place].marks) for place in set(places(runs)))


def ring(panel: Axes, x: ArrayLike, y: ArrayLike, has_mark: ArrayLike) -> None:
    chosen = np.asarray(has_mark, dtype=bool)
    if chosen.any():
        x, y = np.asarray(x)[chosen], np.asarray(y)[chosen]
        panel.plot(x, y, "o", markersize=11, fillstyle="none", color="0.25", markeredgewidth=0.8, clip_on=False)


def figure_notes(results: Results, planned: pd.DataFrame, sign: str = "Ringed") -> list[str]:
    """Name the marked cells. `planned` includes unfinished runs, so that a cell with no result is named too."""
    marks = {place: results.cells[place].marks for place in dict.fromkeys(places(planned))}
    alike = defaultdict(list)
    for place, of_cell in marks.items():
        if str(of_cell):
            alike[f"{sign if of_cell.seeds else 'Not drawn'} ({of_cell})"].append(place)

    notes, has_several_tables = [], planned.table.nunique() > 1
    for heading, cells in alike.items():
        names = [results.label(_name(place, has_several_tables)) for place in cells[:MOST_CELLS_NAMED]]
        if len(cells) > MOST_CELLS_NAMED:
            names.append(f"and {len(cells) - MOST_CELLS_NAMED} more, which the tables mark")
        notes.append(f"{heading}: {'; '.join(names)}.")
    if not all(of_cell.is_complete for of_cell in marks.values()):
        notes.append("Brackets count the seeds that have a result.")
    return notes + conditions_notes(marks.values())


def _name(place: Place, with_table: bool) -> str:
    table, arm, size = place
    return f"{arm} at buffer {size}" + (f" in {table}" if with_table else "")
