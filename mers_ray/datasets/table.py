"""Reading named columns from a CSV file, as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mers_ray.common.errors import InputError

DELIMITERS = ",;\t|"
MOST_ROWS_ABOVE_HEADER = 30

csv.field_size_limit(2**27)  # one cell of Google Landmarks lists all of a landmark's images


class TableError(InputError):
    """A fault in a table. Rows count from 1, as a spreadsheet shows them."""

    def __init__(self, path: Path, row: int | None, problem: str) -> None:
        super().__init__(path, row, problem)

    def __str__(self) -> str:
        path, row, problem = self.args
        return f"{path}{f', row {row}' if row else ''}: {problem}"


class Record(NamedTuple):
    """A row as the file has it. A cell in quotes can make it several lines long."""

    number: int
    cells: list[str]
    lines: list[str]
    ends_in_quotes: bool  # the file ended before the closing quote


@dataclass(frozen=True)
class Header:
    delimiter: str
    number: int
    titles: list[str]  # of all columns, as typed
    places: dict[str, int]  # of the columns that were asked for

    def named(self, cells: list[str]) -> dict[str, str]:
        return {name: cells[place].strip() if place < len(cells) else "" for name, place in self.places.items()}


def has_no_empty_cell(cells: dict[str, str]) -> bool:
    return all(cells.values())


@dataclass(frozen=True)
class Table:
    """`columns` has each column's accepted headers, in lower case and without separators.

    `looks_like_row` tells a row that is out of place from a title above the header, or from a line of a long note.
    """

    path: Path
    columns: Mapping[str, Collection[str]]
    optional: Collection[str] = ()
    encoding: str = "utf-8-sig"
    looks_like_row: Callable[[dict[str, str]], bool] = has_no_empty_cell

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's number and cells, without space around them. Empty rows and other columns are left out."""
        for number, cells in self.whole_rows():
            yield number, self.header.named(cells)

    def whole_rows(self) -> Iterator[tuple[int, list[str]]]:
        """As `rows`, with a cell for every column."""
        header = self.header
        width = len(header.titles)
        for record in self._records(header.delimiter):
            self._check_quotes(record)
            cells = record.cells
            if record.number <= header.number:
                continue
            if any(map(str.strip, cells[width:])):
                problem = f"it has more cells than the header. Put '{header.delimiter}' in quotes."
                raise TableError(self.path, record.number, problem)
            if any(map(str.strip, cells)):
                yield record.number, cells + [""] * (width - len(cells))

    def rows_above_header(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Those that are not empty. Usually they hold a title."""
        for record in islice(self._records(self.header.delimiter), self.header.number - 1):
            if any(map(str.strip, record.cells)):
                yield record.number, self.header.named(record.cells)

    @cached_property
    def header(self) -> Header:
        required = [name for name in self.columns if name not in self.optional]
        for delimiter in DELIMITERS:
            for number, cells, _, _ in islice(self._records(delimiter), MOST_ROWS_ABOVE_HEADER + 1):
                headers = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
                found = {name: _places(headers, name, accepted) for name, accepted in self.columns.items()}
                if all(found[name] for name in required):
                    for name, places in found.items():
                        if len(places) > 1:
                            both = " and ".join(repr(cells[place]) for place in places)
                            raise TableError(self.path, number, f"{both} could each be the {name}. Rename one.")
                    titles = [cell.strip() for cell in cells]
                    return Header(delimiter, number, titles, {name: at[0] for name, at in found.items() if at})
        raise TableError(self.path, None, f"found no header row with the columns {' and '.join(required)}. Add one.")

    def _records(self, delimiter: str) -> Iterator[Record]:
        number = 0
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                source = _RecordedLines(file)
                reader = csv.reader(source, delimiter=delimiter, skipinitialspace=delimiter != "\t")
                for number, cells in enumerate(reader, start=1):
                    yield Record(number, cells, source.take(), source.has_ended)
        except UnicodeError:
            problem = f"it is not text in {self.encoding.removesuffix('-sig').upper()}. Save it as 'CSV UTF-8'."
            raise TableError(self.path, None, problem) from None
        except csv.Error as error:
            raise TableError(self.path, number + 1, f"{error}.") from None
        except OSError as error:
            raise TableError(self.path, None, f"{error.strerror}.") from None

    def _check_quotes(self, record: Record) -> None:
        """A quote that is left open takes all that follows into its cell, up to the next quote in the file."""
        remedy = "Close the quote, or remove it."
        if record.ends_in_quotes:
            raise TableError(self.path, record.number, f'a cell opens a quote (") that is never closed. {remedy}')
        if len(record.lines) == 1:
            return
        # One of the lines is the row itself. In the header, none is.
        own_lines = 0 if record.number <= self.header.number else 1
        if sum(map(self._is_row_by_itself, record.lines)) > own_lines:
            swallowed = "the next line" if len(record.lines) == 2 else f"the next {len(record.lines) - 1:,} lines"
            problem = f'a cell opens a quote (") that is not closed in its row, and so takes in {swallowed}.'
            raise TableError(self.path, record.number, f"{problem} {remedy}")

    def _is_row_by_itself(self, line: str) -> bool:
        delimiter = self.header.delimiter
        with_quotes = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
        without_quotes = line.replace('"', "").split(delimiter)
        return any(self.looks_like_row(self.header.named(cells)) for cells in (with_quotes, without_quotes))


class _RecordedLines:
    """A file's lines, for `csv.reader`, which does not tell from which of them it has made a row."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._given: list[str] = []
        self.has_ended = False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self._given.append(line)
            yield line
        self.has_ended = True

    def take(self) -> list[str]:
        """The lines that were read since the last call."""
        given, self._given = self._given, []
        return given


def _places(headers: list[str], name: str, accepted: Collection[str]) -> list[int]:
    """A column's own name wins over its other names."""
    own = [place for place, header in enumerate(headers) if header == name]
    return own or [place for place, header in enumerate(headers) if header in accepted]
