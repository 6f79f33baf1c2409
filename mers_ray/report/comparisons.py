"""Is a difference real? Comparisons paired by seed, since runs at one seed see the same batches."""

from dataclasses import asdict, fields

import pandas as pd

from mers_ray.common.errors import InputError, suggest
from mers_ray.report.formats import Entry, Sheet
from mers_ray.report.results import Results
from mers_ray.report.statistics import Paired, holm, paired
from mers_ray.report.tables import METRIC_NAMES, sizes_of
from mers_ray.results.names import BufferSize, default_baseline

PAIRED = [field.name for field in fields(Paired)]
PARTS = ("coverage", "second embedding", "total")


def compare(results: Results, metric: str = "faa", baseline: str | None = None) -> pd.DataFrame:
    """Each arm minus the baseline, in each table and at each buffer size, over the seeds that both have.

    The baseline defaults to `random` or `naive`, or else the first arm. `p_holm` is corrected for all the rows.
    """
    rows = []
    for (table, size), values in _by_seed(results, metric).items():
        if (base := _baseline(results, table, baseline)) in values:
            for arm in values.columns.drop([base]):
                outcome = paired((values[arm] - values[base]).dropna())
                rows.append({"table": table, "buffer_size": size, "arm": arm, "baseline": base, **asdict(outcome)})
    frame = pd.DataFrame(rows, columns=["table", "buffer_size", "arm", "baseline", *PAIRED])
    return frame.assign(p_holm=holm(frame.p))


def split_gain(results: Results, metric: str = "faa") -> pd.DataFrame:
    """MERS's gain over `random`, as the part from coverage on `model` alone and the part from more embeddings.

    It uses the seeds that all three have, so the parts add up.
    """
    rows, runs = [], results.runs
    example = {key: results.settings[run_id] for key, run_id in runs.groupby(["table", "arm"]).run_id.first().items()}
    for (table, size), values in _by_seed(results, metric).items():
        settings = {arm: example[table, arm] for arm in values}
        random = _baseline(results, table, None)
        if random not in settings or settings[random].get("selector") != "random":
            continue
        for arm, mers in settings.items():
            if mers.get("selector") not in ("probcover", "maxherding") or not mers.get("embeddings", "").startswith(
                "model+"
            ):
                continue
            for alone, single in settings.items():
                shared = (single.keys() & mers.keys()) - {"embeddings", "seed", "buffer_size"}
                is_plain = single.get("embeddings") == "model" and single.get("equal_compute") == settings[random].get(
                    "equal_compute"
                )
                if is_plain and all(single[key] == mers[key] for key in shared):
                    low, middle, high = values[[random, alone, arm]].dropna().to_numpy().T
                    for part, differences in zip(PARTS, (middle - low, high - middle, high - low), strict=True):
                        place = {"table": table, "buffer_size": size, "arm": arm, "part": part}
                        rows.append(place | asdict(paired(differences)))
    frame = pd.DataFrame(rows, columns=["table", "buffer_size", "arm", "part", *PAIRED])
    return frame.assign(p_holm=holm(frame.p))


def comparison_sheets(results: Results, metric: str, baseline: str | None) -> list[Sheet]:
    frame, sheets = compare(results, metric, baseline), []
    notes = [
        f"Points, paired by seed, with a 95% t interval. p is Holm-corrected for {frame.p.count()} comparisons, "
        "and the intervals are not. Bold: p below 0.05."
    ]
    for (table, base), group in frame.groupby(["table", "baseline"], sort=False):
        rows = []
        for row in group.to_dict("records"):
            texts = row["arm"], row["buffer_size"], row["seeds"], interval_text(row), p_text(row["p_holm"])
            rows.append([Entry(str(text), bold=index > 2 and row["p_holm"] < 0.05) for index, text in enumerate(texts)])
        title = f"{METRIC_NAMES[metric]} against {base}: {table}"
        columns = ["Arm", "Buffer", "Seeds", "Difference [95% interval]", "p"]
        sheets.append(Sheet(f"{metric} comparison {table}", title, columns, rows, notes, group))
    return sheets


def gain_sheets(results: Results, metric: str) -> list[Sheet]:
    sheets = []
    notes = [
        "Points over random, paired by seed, with 95% t intervals. Coverage: the same selector on the model's "
        "embedding alone. Second embedding: what MERS adds to that."
    ]
    for table, group in split_gain(results, metric).groupby("table", sort=False):
        rows = [
            [Entry(str(arm)), Entry(str(size)), *(Entry(interval_text(part)) for part in parts.to_dict("records"))]
            for (size, arm), parts in group.groupby(["buffer_size", "arm"], sort=False)
        ]
        title, columns = f"Where MERS's gain in {metric.upper()} comes from: {table}", ["Arm", "Buffer"]
        sheets.append(
            Sheet(f"{metric} gain {table}", title, columns + [p.capitalize() for p in PARTS], rows, notes, group)
        )
    return sheets


def interval_text(row: dict) -> str:
    if row["seeds"] < 2:
        return f"{row['difference']:+.2f} (one seed: no interval)" if row["seeds"] else "no seed in common"
    return f"{row['difference']:+.2f} [{row['low']:+.2f}, {row['high']:+.2f}]"


def p_text(p: float) -> str:
    return "" if pd.isna(p) else "below 0.001" if p < 0.001 else f"{p:.3f}"


def _by_seed(results: Results, metric: str) -> dict[tuple[str, BufferSize], pd.DataFrame]:
    """Seed × arm, for each table and buffer size."""
    runs = results.runs[~results.runs.is_bound]
    return {
        (str(table), size): group.pivot(index="seed", columns="arm", values=metric)[group.arm.unique()]
        for table, of_table in runs.groupby("table", sort=False)
        for size in sizes_of(of_table)
        if len(group := of_table[of_table.buffer_size == size])
    }


def _baseline(results: Results, table: str, wanted: str | None) -> str | None:
    runs = results.runs[~results.runs.is_bound]
    arms = list(runs.arm[runs.table == table].unique())
    if wanted is None:
        return default_baseline(arms) or arms[0]
    everywhere = list(runs.arm.unique())
    matches = (
        [wanted]
        if wanted in everywhere
        else [arm for arm in everywhere if arm.startswith((f"{wanted}(", f"{wanted} "))]
    )
    if len(matches) != 1:
        hint = f"Choose from: {'; '.join(matches)}." if matches else suggest(wanted, everywhere)
        raise InputError(f"--baseline: '{wanted}' names {len(matches)} arms. {hint}")
    return matches[0] if matches[0] in arms else None
