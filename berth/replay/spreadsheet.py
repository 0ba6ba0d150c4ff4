"""Reads a CSV file as spreadsheets save it: with any separator, rows above the header, and local numbers."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from berth.errors import UserError
from berth.manifests.source import Source, read_source

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # rows
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

_SPACED_THOUSANDS = re.compile(r"(?<=[0-9]) (?=[0-9]{3}\b)")
# By decimal mark: a number that is written with it, and with the other mark between any thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}(\{other}[0-9]{{3}})+)(\{mark}[0-9]*)?|\{mark}[0-9]+)([eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Sheet:
    """The table in a CSV file. Rows are numbered as a spreadsheet shows them."""

    source: Source
    separator: str
    header_row: int
    header: list[str]  # in lower case

    def error(self, row: int, cause: str) -> UserError:
        return UserError(f"{self.source.name}: row {row}: {cause}")

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """The number of each row that is not empty, and its cells by column."""
        width = max(index for index, name in enumerate(self.header, 1) if name)
        row = self.header_row
        try:
            for cells in islice(_records(self.source, self.separator), row, None):
                row += 1
                if not any(cells):
                    continue
                if len(cells) < width or any(cells[len(self.header) :]):
                    raise self.error(row, f"it has {len(cells)} cells, and the header has {width}")
                yield row, dict(zip(self.header, cells, strict=False))
        except csv.Error as error:
            raise self.error(row + 1, f"{error}; is a quote left open?") from None

    def numbers(self, columns: Collection[str]) -> "NumberFormat":
        """How these columns write numbers, going by the cells that can be read in only one way."""
        cells = (cells[column] for _, cells in self.rows() for column in columns)
        marks = {found[0] for cell in cells if len(found := _possible_marks(_plain(cell))) == 1}
        if len(marks) == 1:
            return NumberFormat(marks.pop())
        return NumberFormat("." if self.separator == "," and not marks else None)


@dataclass(frozen=True)
class NumberFormat:
    """A file's decimal mark, or None if the file does not show which it is."""

    decimal_mark: str | None

    def standard(self, cell: str) -> str:
        """A number with a decimal point and no separators. What is not a number is returned as it is."""
        marks = _possible_marks(cell := _plain(cell))
        if not marks or not {".", ","} & set(cell):
            return cell
        mark = marks[0] if len(marks) == 1 else self.decimal_mark
        if mark is None:
            raise ValueError(f"{cell!r:.40} may be a fraction or thousands; save it without separators")
        return cell.replace("," if mark == "." else ".", "").replace(mark, ".")


def read_sheet(path: Path, required: Collection[str]) -> Sheet:
    """The header is the row, near the top, that has the most of the required columns."""
    if path.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{path}: this is a workbook; save the sheet as CSV")
    source = read_source(path)
    candidates = (
        Sheet(source, separator, row, [_plain(cell).lower() for cell in cells])
        for separator in _SEPARATORS
        for row, cells in enumerate(_first_records(source, separator), 1)
    )
    sheet = max(candidates, key=lambda one: len(set(one.header) & set(required)), default=None)
    if sheet is None or set(sheet.header).isdisjoint(required):
        raise UserError(f"{source.name}: found no header row with the columns {', '.join(required)}")
    if missing := [name for name in required if name not in sheet.header]:
        raise sheet.error(sheet.header_row, f"the header lacks the column {', '.join(missing)}")
    return sheet


def as_text(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    return f"'{cell}" if _plain(cell).startswith(("=", "+", "-", "@")) else cell


def _records(source: Source, separator: str) -> Iterator[list[str]]:
    # Without strict, an open quote would take in all later rows. With it, no space may follow a quote.
    lines = io.StringIO(re.sub(rf'" +(?=[{separator}\n])', '"', source.text))
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
        yield [normalize("NFC", cell.strip()) for cell in cells]


def _first_records(source: Source, separator: str) -> Iterable[list[str]]:
    try:
        yield from islice(_records(source, separator), _HEADER_WITHIN)
    except csv.Error:
        return  # either this is not the separator, or `Sheet.rows` will name the row


def _plain(cell: str) -> str:
    """With ASCII for full-width characters, and no spaces between thousands."""
    return _SPACED_THOUSANDS.sub("", normalize("NFKC", cell))


def _possible_marks(cell: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
