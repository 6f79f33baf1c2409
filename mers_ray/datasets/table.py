"""Reading columns from a CSV file as spreadsheets save it, or from a list with spaces between its columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from mers_ray.common.errors import InputError
from mers_ray.data.formats import IMAGE_ENDINGS

DELIMITERS = ",;\t|"
MOST_ROWS_ABOVE_HEADER = 30
# Between spaces, a path that comes first may have spaces of its own, as in `Real World/Bed/1.jpg 3`.
LEADING_PATH = re.compile(rf"\s*(.*?(?:{'|'.join(map(re.escape, IMAGE_ENDINGS))}))(\s.*|$)", re.IGNORECASE)

csv.field_size_limit(2**27)  # one cell of Google Landmarks lists all of a landmark's images

Record = tuple[int, list[str]]  # a row's number and its cells


class TableError(InputError):
    """A fault in a table. Rows count from 1, as a spreadsheet shows them."""

    def __init__(self, path: Path, row: int | None, problem: str) -> None:
        super().__init__(path, row, problem)

    def __str__(self) -> str:
        path, row, problem = self.args
        return f"{path}{f', row {row}' if row else ''}: {problem}"


@dataclass(frozen=True)
class Header:
    delimiter: str
    number: int  # of its row or, if the file has none, of the last row before the data
    titles: list[str]  # of all columns, as typed
    places: dict[str, int]  # of the columns that were asked for
    is_in_file: bool = True

    def named(self, cells: list[str]) -> dict[str, str]:
        return {name: cells[place].strip() if place < len(cells) else "" for name, place in self.places.items()}


def has_no_empty_cell(cells: dict[str, str]) -> bool:
    return all(cells.values())


@dataclass(frozen=True)
class Table:
    """`columns` has each column's accepted headers, in lower case and without separators.

    `chosen` overrules them with one header each or, in a file without a header, with numbers from 1.
    `looks_like_row` tells a row that is out of place from a title above the header, or from a line of a long note.
    """

    path: Path
    columns: Mapping[str, Collection[str]]
    optional: Collection[str] = ()
    encoding: str = "utf-8-sig"
    looks_like_row: Callable[[dict[str, str]], bool] = has_no_empty_cell
    chosen: Mapping[str, str | int] = field(default_factory=dict)

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's number and cells, without space around them. Empty rows and other columns are left out."""
        for number, cells in self.whole_rows():
            yield number, self.header.named(cells)

    def whole_rows(self) -> Iterator[Record]:
        """As `rows`, with a cell for every column."""
        header = self.header
        width = len(header.titles)
        for number, cells in self._records(header.delimiter):
            self._check_quotes(number, cells)
            if number > header.number:
                if any(map(str.strip, cells[width:])):
                    first = "header" if header.is_in_file else "first rows"
                    problem = f"it has more cells than the {first}. Put '{header.delimiter}' in quotes."
                    raise TableError(self.path, number, problem)
                yield number, cells + [""] * (width - len(cells))

    def rows_above_header(self) -> list[tuple[int, dict[str, str]]]:
        """Usually they hold a title."""
        header = self.header
        stop = header.number if header.is_in_file else header.number + 1
        return [(number, header.named(cells)) for number, cells in self._top(header.delimiter) if number < stop]

    @cached_property
    def header(self) -> Header:
        if self.found_header is None:
            required = " and ".join(name for name in self.columns if name not in self.optional)
            raise TableError(self.path, None, f"found no header row with the columns {required}. Add one.")
        return self.found_header

    @cached_property
    def found_header(self) -> Header | None:
        if numbers := {name: number for name, number in self.chosen.items() if isinstance(number, int)}:
            width = max(len(self.first_row[1]), *numbers.values())
            titles = [f"number {place + 1}" for place in range(width)]
            places = {name: number - 1 for name, number in numbers.items()}
            return Header(self._usual_delimiter, self.first_row[0] - 1, titles, places, is_in_file=False)
        rows = [(delimiter, record) for delimiter in DELIMITERS for record in self._top(delimiter)]
        if self._usual_delimiter == " ":
            rows.append((" ", self.first_row))
        return next(filter(None, (self._as_header(delimiter, *record) for delimiter, record in rows)), None)

    @cached_property
    def first_row(self) -> Record:
        """The first that has as many cells as most have, which a title has not."""
        records, width = self._top(self._usual_delimiter), self._usual_width(self._usual_delimiter)
        return next((record for record in records if len(_filled(record[1])) >= width), (1, []))

    @cached_property
    def _usual_delimiter(self) -> str:
        """`csv.Sniffer` is misled by a title, and by the letters that all paths have in common."""
        best = max(DELIMITERS, key=self._usual_width)
        return best if self._usual_width(best) > 1 else " "

    def _usual_width(self, delimiter: str) -> int:
        widths = Counter(len(_filled(cells)) for _, cells in self._top(delimiter))
        return max(widths, key=lambda width: (widths[width], width), default=0)

    def _as_header(self, delimiter: str, number: int, cells: list[str]) -> Header | None:
        titles = [cell.strip() for cell in cells]
        found = {name: _places_of_title(titles, str(title)) for name, title in self.chosen.items()}
        taken = {place for places in found.values() for place in places}
        others = {place: _plain(title) for place, title in enumerate(titles) if place not in taken}
        for name, accepted in self.columns.items():
            own = [place for place, title in others.items() if title == name]  # it wins over the other names
            found.setdefault(name, own or [place for place, title in others.items() if title in accepted])
        if not all(places or (name in self.optional and name not in self.chosen) for name, places in found.items()):
            return None
        for name, places in found.items():
            if len(places) > 1:
                both = " and ".join(repr(titles[place]) for place in places)
                remedy = f"Rename one or, in a manifest, name the right one in data.columns.{name}."
                raise TableError(self.path, number, f"{both} could each be the {name}. {remedy}")
        return Header(delimiter, number, titles, {name: places[0] for name, places in found.items() if places})

    def _top(self, delimiter: str) -> list[Record]:
        return list(islice(self._records(delimiter), MOST_ROWS_ABOVE_HEADER + 1))

    def _records(self, delimiter: str) -> Iterator[Record]:
        """Without empty rows."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                rows: Iterator[list[str]] = csv.reader(file, delimiter=delimiter, skipinitialspace=delimiter != "\t")
                if delimiter == " ":
                    rows = map(self._split_at_spaces, file)
                yield from (record for record in enumerate(rows, start=1) if any(map(str.strip, record[1])))
        except UnicodeError:
            name = self.encoding.removesuffix("-sig").upper()
            raise TableError(self.path, None, f"it is not text in {name}. Save it as 'CSV UTF-8'.") from None
        except csv.Error as error:
            raise TableError(self.path, None, f"{error}.") from None
        except OSError as error:
            raise TableError(self.path, None, f"{error.strerror}.") from None

    def _split_at_spaces(self, line: str) -> list[str]:
        place = self.chosen.get("path")
        may_lead = '"' not in line and not (isinstance(place, int) and place > 1)
        path = LEADING_PATH.match(line) if may_lead else None
        rest = next(
            csv.reader([(path[2] if path else line).replace("\t", " ").strip()], delimiter=" ", skipinitialspace=True),
            [],
        )
        return [path[1], *rest] if path else rest

    def _check_quotes(self, number: int, cells: list[str]) -> None:
        """A quote that is left open takes the rows that follow into its cell, up to the next quote in the file."""
        delimiter = self.header.delimiter
        if len(lines := delimiter.join(cells).splitlines()) > 1:
            rows = sum(self.looks_like_row(self.header.named(line.replace('"', "").split(delimiter))) for line in lines)
            if rows > (1 if number > self.header.number else 0):  # one is the row itself
                problem = (
                    f'a cell opens a quote (") that is not closed in its row, and so takes in {len(lines) - 1:,} more.'
                )
                raise TableError(self.path, number, f"{problem} Close the quote, or remove it.")


def _filled(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)]


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _places_of_title(titles: list[str], wanted: str) -> list[int]:
    exact = [place for place, title in enumerate(titles) if title == wanted]
    return exact or [place for place, title in enumerate(titles) if _plain(title) == _plain(wanted)]
