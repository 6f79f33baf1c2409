"""Writing `runs/NAME/report/`: one page that has everything, and each table and figure as its own file."""

import base64
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from mers_ray.common.errors import InputError
from mers_ray.report import exemplars, figures
from mers_ray.report.comparisons import comparison_sheets, gain_sheets
from mers_ray.report.formats import Sheet, latex, latex_document, markdown
from mers_ray.report.memory import by_bytes, compares_bytes, frontier_sheets
from mers_ray.report.methods import across_methods, baselines_named, method_sheets
from mers_ray.report.overview import forms_lines, summary_lines
from mers_ray.report.paper import paper_sheets
from mers_ray.report.results import Results
from mers_ray.report.searches import search_plots, winner_sheets
from mers_ray.report.spending import by_budget, by_compute, cost_sheets
from mers_ray.report.style import RC, Plot, arm_styles
from mers_ray.report.tables import METRIC_NAMES, metric_sheets, pretraining_sheets, unfinished_sheets
from mers_ray.results.metrics import own_metrics
from mers_ray.results.rows import write_csv
from mers_ray.store.files import atomic_write

MOST_TABLES_DRAWN = 6
PIXELS_PER_INCH = 105  # on the page
ENDINGS = {"tables": ("md", "csv", "tex"), "figures": ("png", "pdf")}


def write_report(results: Results, baseline: str | None = None) -> Path:
    if results.folder is None:
        raise InputError("a report is written into a sweep's folder, so load the sweep from there.")
    folder = results.folder / "report"
    with matplotlib.rc_context(RC):
        sections = {title: items for title, items in _sections(results, baseline) if items}
        files = _Files(folder)
        shown = {title: [files.add(item) for item in items] for title, items in sections.items()}
    files.finish()
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    summary = summary_lines(results)
    if (tables := len(_tables(results))) > MOST_TABLES_DRAWN:
        summary.append(f"Figures cover the first {MOST_TABLES_DRAWN} of {tables} settings. Tables cover all.")
    page = template.render(name=results.name, summary=summary, forms=forms_lines(results.folder), sections=shown)
    _write(folder / "index.html", page.encode())
    return folder / "index.html"


def _sections(results: Results, baseline: str | None) -> Iterator[tuple[str, list[Any]]]:
    if results.runs.empty:  # the search has no winners yet
        yield "Search", [*winner_sheets(results), *search_plots(results)]
        return
    together = across_methods(results)
    baseline, among_methods = baselines_named(results, together, baseline)
    yield "Methods", [*method_sheets(together, among_methods), *_method_plots(together)]
    comparisons = [sheet for metric in ("faa", "aaa") for sheet in comparison_sheets(results, metric, baseline)]
    metrics = dict.fromkeys([*METRIC_NAMES, *own_metrics(results.settings.values())])
    tables = [sheet for metric in metrics for sheet in metric_sheets(results, metric)]
    yield "Tables", tables + pretraining_sheets(results)
    yield "Comparisons", comparisons + gain_sheets(results, "faa")
    yield "Against the paper", paper_sheets(results)
    yield "Search", [*winner_sheets(results), *search_plots(results)]
    styles = arm_styles(results.runs.arm[~results.runs.is_bound])
    yield "Costs", [*cost_sheets(results), *by_budget(results, styles)]
    views = [figures.View(results, table, styles) for table in _tables(results)[:MOST_TABLES_DRAWN]]
    if compares_bytes(results):
        yield "Memory", [*frontier_sheets(results), *_drawn([by_bytes], views)]
    for title, drawings in {
        "Figures": (figures.by_buffer_size, figures.over_episodes, figures.over_steps, figures.matrices, by_compute),
        "Ablations": (figures.ablations,),
        "What was selected": (exemplars.exemplar_images, exemplars.exemplar_places),
    }.items():
        yield title, _drawn(drawings, views)
    yield "Missing and failed", unfinished_sheets(results)


def _drawn(drawings: Sequence[Callable[[figures.View], Iterator[Plot]]], views: list[figures.View]) -> list[Plot]:
    plots = [(view, plot) for draw in drawings for view in views for plot in draw(view)]
    return [Plot(f"{plot.name} {view.table}", plot.caption, plot.figure) for view, plot in plots]


def _method_plots(together: Results) -> Iterator[Plot]:
    styles = arm_styles(together.runs.arm)
    for table in _tables(together)[:MOST_TABLES_DRAWN]:
        for draw in figures.by_buffer_size, figures.over_episodes, figures.over_steps:
            for plot in draw(figures.View(together, table, styles)):
                yield Plot(f"{plot.name} {table}", plot.caption, plot.figure)


def _tables(results: Results) -> list[str]:
    return list(results.finished.table[~results.finished.is_bound].unique())


class _Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stems: set[str] = set()
        self._latex: list[str] = []

    def add(self, item: Sheet | Plot) -> dict[str, Any]:
        """Write its files, and return what the page needs of it."""
        plain = unicodedata.normalize("NFKD", item.name).encode("ascii", "ignore").decode()
        wanted = re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_")[:100]
        stem = next(stem for n in count(1) if (stem := wanted + (f"_{n}" if n > 1 else "")) not in self._stems)
        self._stems.add(stem)
        if isinstance(item, Sheet):
            self._latex.append(latex(item))
            _write(self._folder / "tables" / f"{stem}.tex", self._latex[-1].encode())
            _write(self._folder / "tables" / f"{stem}.md", markdown(item).encode())
            records: Any = item.data.astype(object).where(item.data.notna(), "").to_dict("records")
            write_csv(self._folder / "tables" / f"{stem}.csv", list(item.data.columns), records)
            return {"stem": stem, "sheet": item}
        for ending in "pdf", "png":
            item.figure.savefig(content := io.BytesIO(), format=ending)
            item.figure.set_layout_engine("none")  # laying out is most of the time, and once is enough
            _write(self._folder / "figures" / f"{stem}.{ending}", content.getvalue())
        png, width = base64.b64encode(content.getvalue()).decode(), round(PIXELS_PER_INCH * item.figure.get_figwidth())
        return {"stem": stem, "caption": item.caption, "png": png, "width": width}

    def finish(self) -> None:
        """An earlier report's leftovers would pass for current numbers."""
        _write(self._folder / "tables.tex", latex_document(self._latex).encode())
        for kind, endings in ENDINGS.items():
            for path in (path for ending in endings for path in (self._folder / kind).glob(f"*.{ending}")):
                if path.stem not in self._stems:
                    path.unlink()


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(content)
