"""Reading named columns from a CSV file, as spreadsheets save it."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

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


@dataclass(frozen=True)
class Table:
    """`columns` has each column's accepted headers, in lower case and without separators."""

    path: Path
    columns: Mapping[str, Collection[str]]
    optional: Collection[str] = ()
    encoding: str = "utf-8-sig"

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's number and cells, without space around them. Empty rows and other columns are left out."""
        number = 0
        try:
            delimiter, header_row, width, places = self._header()
            for number, cells in islice(self._numbered(delimiter), header_row, None):
                if any(map(str.strip, cells[width:])):
                    raise TableError(
                        self.path, number, f"it has more cells than the header. Put '{delimiter}' in quotes."
                    )
                if any(map(str.strip, cells)):
                    cells += [""] * (width - len(cells))
                    yield number, {name: cells[place].strip() for name, place in places.items()}
        except UnicodeError:
            problem = f"it is not text in {self.encoding.removesuffix('-sig').upper()}. Save it as 'CSV UTF-8'."
            raise TableError(self.path, None, problem) from None
        except csv.Error as error:
            raise TableError(self.path, number + 1, f"{error}.") from None
        except OSError as error:
            raise TableError(self.path, None, f"{error.strerror}.") from None

    def _numbered(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            yield from enumerate(csv.reader(file, delimiter=delimiter, skipinitialspace=delimiter != "\t"), start=1)

    def _header(self) -> tuple[str, int, int, dict[str, int]]:
        required = [name for name in self.columns if name not in self.optional]
        for delimiter in DELIMITERS:
            for number, cells in islice(self._numbered(delimiter), MOST_ROWS_ABOVE_HEADER + 1):
                headers = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
                found = {name: _places(headers, name, accepted) for name, accepted in self.columns.items()}
                if all(found[name] for name in required):
                    for name, places in found.items():
                        if len(places) > 1:
                            both = " and ".join(repr(cells[place]) for place in places)
                            raise TableError(self.path, number, f"{both} could each be the {name}. Rename one.")
                    return delimiter, number, len(cells), {name: places[0] for name, places in found.items() if places}
        raise TableError(self.path, None, f"found no header row with the columns {' and '.join(required)}. Add one.")


def _places(headers: list[str], name: str, accepted: Collection[str]) -> list[int]:
    """A column's own name wins over its other names."""
    own = [place for place, header in enumerate(headers) if header == name]
    return own or [place for place, header in enumerate(headers) if header in accepted]
