"""Means over seeds, and tables of them in the paper's form."""

import numpy as np
import pandas as pd

from mers_ray.report.formats import Entry, Sheet
from mers_ray.report.results import Results
from mers_ray.results.names import size_order

CELL = ["table", "arm", "buffer_size"]
METRIC_NAMES = {"faa": "Final average accuracy", "aaa": "Anytime average accuracy", "forgetting": "Forgetting"}


def cells(results: Results, metric: str = "faa") -> pd.DataFrame:
    """A row for each table, arm and buffer size. `bold` is within the best arm's standard error of the best."""
    runs = results.runs
    groups = runs.groupby([*CELL, "is_bound"], sort=False)
    frame = groups[metric].agg(mean="mean", stderr="sem", seeds="count", planned="size").reset_index()
    for status in "missing", "failed":
        seeds = runs[runs.status == status].groupby(CELL).seed.agg(lambda s: " ".join(map(str, sorted(s))))
        frame[f"{status}_seeds"] = [seeds.get(key, "") for key in frame[CELL].itertuples(index=False, name=None)]
    score = -frame["mean"] if metric == "forgetting" else frame["mean"]
    rivals = [frame.table, frame.buffer_size.astype(str)]
    best = score.groupby(rivals).transform("max")
    margin = frame.stderr.fillna(0).where(score == best).groupby(rivals).transform("max")
    if metric != "faa":  # one episode has no course to average over or to forget
        frame.loc[frame.arm == "joint training", ["mean", "stderr"]] = np.nan
    frame["bold"] = (score >= best - margin - 1e-9) & ~frame.is_bound
    return frame


def paper_table(results: Results, metric: str = "faa", table: str | None = None) -> pd.DataFrame:
    """Buffer size × arm, as text. `table` defaults to the first."""
    frame = cells(results, metric)
    frame = frame[~frame.is_bound]
    frame = frame[frame.table == (table or frame.table.iloc[0])]
    text = frame.assign(text=[cell_text(*row) for row in frame[["mean", "stderr", "seeds", "planned"]].to_numpy()])
    wide = text.pivot(index="buffer_size", columns="arm", values="text")
    return wide.loc[sizes_of(frame), list(frame.arm.unique())].fillna("")


def sizes_of(runs: pd.DataFrame) -> list:
    """Rising, with `all` last."""
    return sorted(runs.buffer_size.unique(), key=size_order)


def cell_text(mean: float, stderr: float, seeds: float = 0, planned: float = 0) -> str:
    text = "–" if np.isnan(mean) else f"{mean:.2f}" if np.isnan(stderr) else f"{mean:.2f} ± {stderr:.2f}"
    return text if seeds == planned else f"{text} ({seeds:.0f} of {planned:.0f})"


def bounds_for(results: Results, frame: pd.DataFrame, table: str) -> pd.DataFrame:
    """The cells of the bounds that are otherwise set up as the table's runs are."""
    runs = results.runs
    ours = results.settings[runs[(runs.table == table) & ~runs.is_bound].run_id.iloc[0]]
    matching = set()
    for bound in runs[runs.is_bound].drop_duplicates(CELL).to_dict("records"):
        theirs = results.settings[bound["run_id"]]
        free = ("seed", "buffer_size", *(["data.episodes"] if theirs["data.episodes"] == 1 else []))
        free += ("method",) if theirs["buffer_size"] == 0 else ()  # at one learning rate, they are then the same
        if all(key.startswith(free) or ours.get(key) == value for key, value in theirs.items()):
            matching.add((bound["table"], bound["arm"]))
    chosen = frame[np.array([key in matching for key in zip(frame.table, frame.arm, strict=True)]) & frame.is_bound]
    return chosen.dropna(subset="mean").drop_duplicates("arm")


def metric_sheets(results: Results, metric: str) -> list[Sheet]:
    frame, sheets = cells(results, metric), []
    for table, group in frame[~frame.is_bound].groupby("table", sort=False):
        if metric != "faa" and not group.seeds.any():
            continue  # where classes recur, there is no forgetting
        entries = {(row["buffer_size"], row["arm"]): _entry(row) for row in group.to_dict("records")}
        arms, sizes = list(group.arm.unique()), sizes_of(group)
        notes = ["Percent, mean ± standard error over seeds. Bold: within the best one's standard error of the best."]
        if group.planned.max() == 1:
            notes = ["Percent. There is one seed, so there is no standard error. Bold: the best."]
        bounds = bounds_for(results, frame, str(table)).to_dict("records")
        notes += [f"With {row['arm']}: {_entry(row).text}." for row in bounds]
        notes += ["Brackets count the seeds that have finished."] if (group.seeds < group.planned).any() else []
        rows = [[Entry(str(size)), *(entries.get((size, arm), Entry("")) for arm in arms)] for size in sizes]
        sheets.append(
            Sheet(f"{metric} {table}", f"{METRIC_NAMES[metric]}: {table}", ["Buffer", *arms], rows, notes, group)
        )
    if metric == "faa" and len(bounded := frame[frame.is_bound]):
        rows = [[Entry(row["table"]), Entry(row["arm"]), _entry(row)] for row in bounded.to_dict("records")]
        title, notes = f"{METRIC_NAMES[metric]}: bounds", ["Percent, mean ± standard error over seeds."]
        sheets.append(Sheet(f"{metric} bounds", title, ["Setting", "Bound", metric.upper()], rows, notes, bounded, 2))
    return sheets


def pretraining_sheets(results: Results) -> list[Sheet]:
    """Final accuracy on the pretraining classes, on the stream's, and on both."""
    parts = {"faa_pretraining": "Pretraining classes", "faa_stream": "Stream's classes", "faa": "Both"}
    frame = pd.concat([cells(results, metric).assign(metric=metric) for metric in parts])
    sheets, notes = [], ["Percent of test images at the end, mean ± standard error over seeds."]
    for table, group in frame.groupby("table", sort=False):
        if group.seeds[group.metric == "faa_stream"].any():
            rows = [
                [Entry(str(arm)), Entry(str(size)), *map(_entry, of_arm.to_dict("records"))]
                for (arm, size), of_arm in group.groupby(["arm", "buffer_size"], sort=False)
            ]
            title, columns = f"Accuracy by kind of class: {table}", ["Arm", "Buffer", *parts.values()]
            sheets.append(Sheet(f"classes {table}", title, columns, rows, notes, group))
    return sheets


def unfinished_sheets(results: Results) -> list[Sheet]:
    runs = results.runs[results.runs.status != "finished"]
    if runs.empty:
        return []
    groups = runs.groupby([*CELL, "status", "failure"], sort=False).seed
    frame = groups.agg(lambda seeds: " ".join(map(str, seeds))).reset_index()
    rows = [[Entry(str(value)) for value in row] for row in frame[[*CELL, "seed", "status", "failure"]].to_numpy()]
    columns = ["Setting", "Arm", "Buffer", "Seeds", "Status", "Why"]
    return [Sheet("unfinished", "Runs without a result", columns, rows, [], frame, len(columns))]


def _entry(row: dict) -> Entry:
    return Entry(cell_text(row["mean"], row["stderr"], row["seeds"], row["planned"]), bold=bool(row["bold"]))
