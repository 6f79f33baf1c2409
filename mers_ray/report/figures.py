"""Figures of accuracy. Each function draws one table's runs, and yields nothing if it has nothing to show."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mers_ray.report.results import Results
from mers_ray.report.style import MARKERS, Plot, Styles, add_legend, label_rows, log_axis, panels, wrapped
from mers_ray.report.tables import METRIC_NAMES, bounds_for, cells, sizes_of
from mers_ray.results.names import full_arm_name

MOST_PANELS = 12
ABLATED = re.compile(r"selector\.(delta|sigma|alpha).*")
BOUND_LINES = {"no replay": ":", "joint training": "--", "unlimited memory": "-."}
BARS = "Bars are one standard error over seeds."


@dataclass(frozen=True)
class View:
    results: Results
    table: str
    styles: Styles

    @cached_property
    def runs(self) -> pd.DataFrame:
        finished = self.results.finished
        return finished[(finished.table == self.table) & ~finished.is_bound]

    @cached_property
    def smallest(self) -> pd.DataFrame:
        """The runs at the smallest buffer, where the selector matters most."""
        return self.runs[self.runs.buffer_size == sizes_of(self.runs)[0]]


def by_buffer_size(view: View) -> Iterator[Plot]:
    sizes, arms = sizes_of(view.runs), list(view.runs.arm.unique())
    is_curve, is_logarithmic = len(sizes) > 1, not {0, "all"} & set(sizes)
    size = (4.2, 3.2) if is_curve else (2.9 + 0.035 * max(map(len, arms)), 0.7 + 0.3 * len(arms))
    figure, axes = panels(view.table if is_curve else f"{view.table}, buffer {sizes[0]}", 2, size, sharey=not is_curve)
    for panel, metric in zip(axes, ("faa", "aaa"), strict=True):
        label = f"{METRIC_NAMES[metric]} (%)"
        for row, arm in enumerate(arms):
            means = means_by(view.runs[view.runs.arm == arm], "buffer_size", metric)
            if is_curve:
                places = means.index if is_logarithmic else list(map(sizes.index, means.index))
                panel.errorbar(places, means["mean"], means["sem"], label=arm, capsize=2, **view.styles[arm])
            else:
                panel.errorbar(means["mean"], [row], xerr=means["sem"], capsize=2, **view.styles[arm])
        bounds = bounds_for(view.results, cells(view.results, metric), view.table)
        for arm, mean in zip(bounds.arm, bounds["mean"], strict=True):
            line = panel.axhline if is_curve else panel.axvline
            line(mean, color="grey", linestyle=BOUND_LINES[arm], label=arm)
        if is_curve:
            log_axis(panel, sizes) if is_logarithmic else panel.set_xticks(range(len(sizes)), map(str, sizes))
            panel.set(xlabel="Buffer size (images)", ylabel=label)
        else:
            panel.set_yticks(range(len(arms)), arms)
            panel.set(xlabel=label, ylim=(len(arms) - 0.5, -0.5))
        panel.grid(alpha=0.25)
    add_legend(figure)
    yield Plot("buffer size", f"Accuracy by arm and buffer size. {BARS}", figure)


def over_episodes(view: View) -> Iterator[Plot]:
    runs = view.runs.dropna(subset="curve")
    sizes = sizes_of(runs)[:MOST_PANELS]
    if not sizes:
        return
    figure, axes = panels(view.table, len(sizes), (3.0, 2.7), sharey=True)
    for panel, size in zip(axes, sizes, strict=True):
        for arm, group in runs[runs.buffer_size == size].groupby("arm", sort=False):
            curves, style = pd.DataFrame(list(group.curve)), view.styles[str(arm)]
            episodes, mean, error = np.arange(curves.shape[1]) + 1, curves.mean(), curves.sem().fillna(0)
            panel.plot(episodes, mean, label=arm, markevery=max(1, len(mean) // 10), **style)
            panel.fill_between(episodes, mean - error, mean + error, color=style["color"], alpha=0.15, linewidth=0)
        panel.set(title=f"buffer {size}", xlabel="Episode")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.25)
    label_rows(figure, "Average accuracy (%)")
    add_legend(figure)
    yield Plot("episodes", "Accuracy on all classes seen, after each episode. Bands are one standard error.", figure)


def matrices(view: View) -> Iterator[Plot]:
    groups = list(view.smallest.dropna(subset="matrix").groupby("arm", sort=False))[:MOST_PANELS]
    if not groups:
        return
    figure, axes = panels(f"{view.table}, buffer {view.smallest.buffer_size.iloc[0]}", len(groups), (2.6, 2.9))
    for panel, (arm, group) in zip(axes, groups, strict=True):
        mean = np.mean([[row + [np.nan] * (len(rows) - len(row)) for row in rows] for rows in group.matrix], axis=0)
        labels = [str(episode + 1) if len(mean) <= 12 or episode % 5 == 4 else "" for episode in range(len(mean))]
        image = _heat_map(panel, mean, labels, labels, "{:.0f}" if len(mean) <= 10 else "", vmin=0, vmax=100)
        panel.set(title=wrapped(str(arm)), xlabel="Test images of episode", ylabel="After episode", aspect="equal")
    figure.colorbar(image, ax=axes, label="Accuracy (%)", shrink=0.7)
    yield Plot("matrix", "The accuracy matrix at the smallest buffer, as the mean over seeds.", figure)


def ablations(view: View) -> Iterator[Plot]:
    """For each δ, σ or α setting that varies: a panel for each arm in which only that setting changes."""
    varying = [key for key in view.results.grid_keys if key.startswith(("selector.", "embeddings.", "ssl."))]
    for key in filter(ABLATED.fullmatch, varying):
        runs, others = view.runs[view.runs[key] != ""], [other for other in varying if other != key]
        family = np.array([full_arm_name(view.results.settings[run_id], others) for run_id in runs.run_id])
        groups = [item for item in runs.groupby(family, sort=False) if item[1][key].nunique() > 1][:MOST_PANELS]
        if not groups:
            continue
        setting, sizes = key.removeprefix("selector."), sizes_of(runs)
        title, label = f"{view.table}: {setting}", f"{METRIC_NAMES['faa']} (%)"
        curves, curve_axes = panels(title, len(groups), (3.2, 3.1), columns=3, sharey=True)
        heat, heat_axes = panels(title, len(groups), (2.2 + 0.4 * len(sizes), 3.0), columns=3)
        limits = runs.groupby(["arm", "buffer_size"]).faa.mean().agg(["min", "max"])
        for curve_panel, heat_panel, (name, group) in zip(curve_axes, heat_axes, groups, strict=True):
            values = sorted(
                group[key].unique(), key=lambda value: (isinstance(value, str), isinstance(value, str) or value)
            )
            ticks = [value if isinstance(value, str) else f"{value:g}" for value in values]
            grid = (
                group.assign(place=[values.index(value) for value in group[key]]).groupby(["place", "buffer_size"]).faa
            )
            means, errors = (part.unstack().reindex(columns=sizes) for part in (grid.mean(), grid.sem()))
            for index, size in enumerate(sizes):
                # Greys, since colours stand for arms.
                shade = str(0.7 * index / max(1, len(sizes) - 1))
                style: dict[str, Any] = {
                    "color": shade,
                    "marker": MARKERS[index % len(MARKERS)],
                    "capsize": 2,
                    "label": f"buffer {size}",
                }
                curve_panel.errorbar(means.index, means[size], errors[size].fillna(0), **style)
            curve_panel.set_xticks(range(len(ticks)), ticks, rotation=30 if max(map(len, ticks)) > 7 else 0)
            curve_panel.set(title=wrapped(str(name)), xlabel=setting)
            curve_panel.margins(x=0.12)
            curve_panel.grid(alpha=0.25)
            image = _heat_map(
                heat_panel, means.to_numpy(), sizes, ticks, "{:.1f}", vmin=limits["min"], vmax=limits["max"]
            )
            heat_panel.set(title=wrapped(str(name)), xlabel="Buffer size", ylabel=setting)
        label_rows(curves, label)
        add_legend(curves)
        heat.colorbar(image, ax=heat_axes, label=label, shrink=0.8)
        yield Plot(f"ablation {setting}", f"The effect of {setting}. {BARS}", curves)
        yield Plot(f"ablation {setting} heat map", f"The effect of {setting} at each buffer size.", heat)


def means_by(runs: pd.DataFrame, by: str, metric: str) -> pd.DataFrame:
    return runs.groupby(by)[metric].agg(["mean", "sem"]).fillna(0)


def _heat_map(panel: Axes, values: np.ndarray, columns: list, rows: list, number: str, **limits: Any) -> Any:
    image = panel.imshow(values, cmap="viridis", aspect="auto", **limits)
    panel.set_xticks(range(len(columns)), map(str, columns))
    panel.set_yticks(range(len(rows)), map(str, rows))
    for (row, column), value in np.ndenumerate(values):
        if number and not np.isnan(value):
            colour = "black" if value > limits["vmin"] + 0.6 * (limits["vmax"] - limits["vmin"]) else "white"
            panel.text(column, row, number.format(value), ha="center", va="center", color=colour, fontsize=7)
    return image
