"""Writing each table and figure to files of its own. The page embeds them too, so it works when it is copied alone."""

import base64
import io
import re
import unicodedata
from itertools import count
from pathlib import Path
from typing import Any

from mers_ray.report.formats import Sheet, latex, latex_document, markdown
from mers_ray.report.style import Plot
from mers_ray.results.rows import write_csv
from mers_ray.store.files import atomic_write

PIXELS_PER_INCH = 105  # on the page
ENDINGS = {"tables": ("md", "csv", "tex"), "figures": ("png", "pdf")}


class ReportFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stems: set[str] = set()
        self._latex: list[str] = []

    def add(self, item: Sheet | Plot) -> dict[str, Any]:
        """Write the item's files, and return what the page needs to show it."""
        plain = unicodedata.normalize("NFKD", item.name).encode("ascii", "ignore").decode()
        wanted = re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_")[:100]
        stem = next(stem for n in count(1) if (stem := wanted + (f"_{n}" if n > 1 else "")) not in self._stems)
        self._stems.add(stem)
        kind, shown = (
            ("tables", self._add_sheet(item, stem))
            if isinstance(item, Sheet)
            else ("figures", self._add_plot(item, stem))
        )
        contents = {ending: (self._folder / kind / f"{stem}.{ending}").read_bytes() for ending in ENDINGS[kind]}
        return shown | {
            "stem": stem,
            "files": {ending: base64.b64encode(one).decode() for ending, one in contents.items()},
        }

    def finish(self) -> None:
        """Write `tables.tex`, and delete the files of an earlier report, which would pass for current numbers."""
        write_file(self._folder / "tables.tex", latex_document(self._latex).encode())
        for kind, endings in ENDINGS.items():
            for path in (path for ending in endings for path in (self._folder / kind).glob(f"*.{ending}")):
                if path.stem not in self._stems:
                    path.unlink()

    def _add_sheet(self, sheet: Sheet, stem: str) -> dict[str, Any]:
        self._latex.append(latex(sheet, stem))
        write_file(self._folder / "tables" / f"{stem}.tex", self._latex[-1].encode())
        write_file(self._folder / "tables" / f"{stem}.md", markdown(sheet).encode())
        records: Any = sheet.data.astype(object).where(sheet.data.notna(), "").to_dict("records")
        write_csv(self._folder / "tables" / f"{stem}.csv", list(sheet.data.columns), records)
        return {"sheet": sheet}

    def _add_plot(self, plot: Plot, stem: str) -> dict[str, Any]:
        for ending in "pdf", "png":
            plot.figure.savefig(content := io.BytesIO(), format=ending)
            plot.figure.set_layout_engine("none")  # laying out is most of the time, and once is enough
            write_file(self._folder / "figures" / f"{stem}.{ending}", content.getvalue())
        width = round(PIXELS_PER_INCH * plot.figure.get_figwidth())
        return {"title": plot.figure.get_label(), "caption": plot.caption, "width": width}


def write_file(path: Path, content: bytes) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(content)
