"""Our numbers beside the MERS paper's, for runs at its protocol.

`paper.csv` holds the cells of the paper's tables, except for two misprints: Table 11b repeats 11a, and the Rainbow
column of Table 9c is 10.7 at every size.
"""

from pathlib import Path

import pandas as pd

from mers_ray.common.errors import InputError
from mers_ray.config.entries import Origin, flatten_all
from mers_ray.config.resolve import resolve
from mers_ray.report.formats import Entry, Sheet
from mers_ray.report.results import CELL, Results
from mers_ray.report.tables import cell_text, cells, mark_notes
from mers_ray.results.rows import FlatSettings

PLACE = ["data", "class_order", "method", "selector", "embeddings", "buffer_size"]
AXES = ("data", "data.class_order", "method", "selector", "embeddings", "buffer_size", "seed")
IMMATERIAL = ("data.root", "train.precision", "train.deterministic")


def at_protocol(settings: FlatSettings) -> bool:
    """Whether a run follows the paper. Our defaults are the paper's, so only the settings that it varies may differ."""
    axes = {key: settings[key] for key in AXES if key in settings}
    try:
        entries = flatten_all(axes | {"selector.redraw": False}, Origin("", "", Path()))
        expected = resolve(entries, bf16=False)[0].settings
    except InputError:  # a plug-in, or a data set that needs more settings
        return False
    return all(key in IMMATERIAL or (key in expected and expected[key] == value) for key, value in settings.items())


def against_paper(results: Results) -> pd.DataFrame:
    """Return a DataFrame with a row for each finished cell and metric (`faa` or `aaa`) that the MERS paper has too.

    - `ours` and `stderr` are our mean and its standard error, over `seeds` of the `planned` seeds. `marks` is as in
      `cells`.
    - `paper` and `paper_stderr` are the paper's numbers, and `paper_table` names its table.
    - `gap` is ours minus the paper's.

    Only runs at the paper's protocol count. Such a run uses `cifar100` or `tinyimagenet`, and has every setting at its
    default, with these exceptions:

    - The paper's axes may vary: `data.class_order`, `method`, `selector`, `embeddings`, `buffer_size` and `seed`.
    - `selector.redraw` has to be false, if the run uses that setting.
    - `train.precision`, `train.deterministic` and `data.root` may have any value.
    """
    places = [
        {key: run[key] for key in ("table", "arm", *PLACE[2:])}
        | {"data": settings["data"], "class_order": str(settings["data.class_order"]).removeprefix("avalanche:")}
        for run in results.finished.drop_duplicates(CELL).to_dict("records")
        if at_protocol(settings := results.settings[run["run_id"]]) and not run["is_bound"]
    ]
    ours = pd.concat(cells(results, metric).assign(metric=metric) for metric in ("faa", "aaa"))
    ours = ours[[*CELL, "metric", "mean", "stderr", "seeds", "planned", "marks"]].rename(columns={"mean": "ours"})
    paper = pd.read_csv(Path(__file__).with_name("paper.csv"), dtype={"paper_table": str}).fillna({"embeddings": ""})
    paper = paper.astype({"buffer_size": ours.buffer_size.dtype})  # ours may have `all`
    frame = (
        pd.DataFrame(places, columns=["table", "arm", *PLACE]).merge(ours, on=CELL).merge(paper, on=[*PLACE, "metric"])
    )
    frame["gap"] = frame.ours - frame.paper
    frame["marks"] = frame.pop("marks")  # as the last column
    return frame


def paper_sheets(results: Results) -> list[Sheet]:
    sheets = []
    for (metric, table), group in against_paper(results).groupby(["metric", "table"], sort=False):
        rows = []
        for row in group.to_dict("records"):
            ours = cell_text(row["ours"], row["stderr"], row["marks"])
            theirs = cell_text(row["paper"], row["paper_stderr"])
            texts = (
                results.label(row["arm"]),
                row["buffer_size"],
                ours,
                theirs,
                f"{row['gap']:+.2f}",
                row["paper_table"],
            )
            rows.append([Entry(str(text)) for text in texts])
        notes = ["Percent, mean ± standard error. The paper has five seeds.", *mark_notes(results, group)]
        if (group.class_order != "canonical").any():
            notes.append("The paper does not name its shuffle. On CIFAR-100 it is likely that of {avalanche: SEED}.")
        title, columns = (
            f"{str(metric).upper()} against the MERS paper: {results.label(table)}",
            ["Ours", "Paper", "Gap", "Its table"],
        )
        sheets.append(Sheet(f"{metric} paper {table}", title, ["Arm", "Buffer", *columns], rows, notes, group))
    return sheets
