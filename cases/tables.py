"""The one reader of users' tables: CSV, TSV, XLSX, XLS and ODS, with every cell as text."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from cases.errors import Refused
from cases.spreadsheets import unguarded
from cases.text_files import text_of
from cases.workbooks import SIGNATURES, Workbook, check_size

MAX_BYTES = 50 << 20
MAX_ROWS = 500_000
MAX_COLUMNS = 2_000

_SEPARATORS = ",;\t|"
_MOST_SEPARATORS = 200_000  # in one row, with room for empty columns and for those inside quoted cells
_SAMPLE_ROWS = 60
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN = _INVISIBLE | _FULL_WIDTH


@dataclass(frozen=True)
class Table:
    """`row_numbers` are the rows' numbers as a spreadsheet shows them."""

    header: list[str]
    rows: list[dict[str, str]]
    row_numbers: list[int]
    sheet: str = ""
    sheets: list[str] = field(default_factory=list)


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_table(source: Path | str | bytes, name: str, sheet: str = "") -> Table:
    """`name` is what messages call the file. Of a workbook, the first sheet with a table is read by default."""
    content = read_bytes(source, name)
    try:
        if content.startswith(SIGNATURES):
            return _from_workbook(content, sheet)
        return _table(_filled(_text_rows(content)))
    except Refused as refusal:
        raise Refused(f"{name} {refusal}") from refusal


def read_bytes(source: Path | str | bytes | IO[bytes], name: str) -> bytes:
    if isinstance(source, Path | str):
        try:
            with Path(source).open("rb") as file:
                source = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise Refused(f"{name} cannot be read ({error.strerror}).") from error
    elif not isinstance(source, bytes):
        source = source.read(MAX_BYTES + 1)
    if len(source) > MAX_BYTES:
        raise Refused(f"{name} is larger than {MAX_BYTES >> 20} MB. Split it, or remove columns.")
    return source


def _text_rows(content: bytes) -> Iterator[list[str]]:
    if not content:
        return
    text = text_of(content)
    separator = max(_SEPARATORS, key=lambda each: _regularity(text, each))
    # Spaces around a quoted cell would make its quotes part of the text.
    text = re.sub(rf'" +(?=[{separator}\r\n]|\Z)', '"', text)
    row = separators = 0

    def lines() -> Iterator[str]:
        """The reader builds a whole row before its width can be checked."""
        nonlocal separators
        for line in io.StringIO(text, newline=""):
            if (separators := separators + line.count(separator)) > _MOST_SEPARATORS:
                raise _too_large()
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row, cells in enumerate(reader, 1):
            separators = 0
            yield [] if row == 1 and text.lower().startswith("sep=") else cells
    except csv.Error as error:
        raise Refused(f"has a quotation mark out of place in row {row + 1}. Save it again as CSV.") from error


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows this separator splits into equally many cells, and into how many."""
    reader = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=separator, skipinitialspace=True)
    widths = Counter(len(cells) for cells in islice(reader, _SAMPLE_ROWS) if len(cells) > 1)
    return max(((rows, width) for width, rows in widths.items()), default=(0, 0))


def _from_workbook(content: bytes, wanted: str) -> Table:
    workbook = Workbook(content)
    chosen = [name for name in workbook.sheets if not wanted or name.strip().casefold() == wanted.strip().casefold()]
    if not chosen:
        raise Refused(f"has no sheet called '{wanted}'. Choose from: {', '.join(workbook.sheets)}.")
    candidates = []
    for name in chosen:
        candidates.append((name, lines := _filled(workbook.rows(name))))
        if sum(sum(map(bool, line.cells)) > 1 for line in lines[:_SAMPLE_ROWS]) > 1:
            break
    else:  # Only notes, or a table of one column.
        name, lines = max(candidates, key=lambda candidate: len(candidate[1]))
    return replace(_table(lines), sheet=name, sheets=workbook.sheets)


def _tidy(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).translate(_PLAIN)
    cell = " ".join(unguarded(cell).split())
    # ="007" is how exports keep Excel from dropping zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2 else cell


def _filled(rows: Iterable[list[str]]) -> list[_Line]:
    lines = []
    for number, row in enumerate(rows, 1):
        if not any(row):
            continue
        cells = [_tidy(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append(_Line(number, cells))
        if len(lines) > MAX_ROWS or len(cells) > MAX_COLUMNS:
            raise _too_large()
    return lines


def _too_large() -> Refused:
    return Refused(f"has more than {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Split it.")


def _header_position(lines: list[_Line]) -> int:
    """The first row that spans the table. Titles and notes above it fill few of its columns."""
    sample = [{column for column, cell in enumerate(line.cells) if cell} for line in lines[:_SAMPLE_ROWS]]
    wide = [filled for filled in sample if len(filled) > 1]
    if len(wide) < 2 and not any(len(filled) > 1 for filled in sample[:-1]):
        return len(lines) - 1 if wide else 0
    uses = Counter(column for filled in wide for column in filled)
    usual = sorted(column for column, count in uses.items() if count * 2 >= len(wide))
    named = set(usual[1:])  # a first column of row numbers often has no name
    for position, filled in enumerate(sample):
        is_note = lines[position].cells[0].startswith("# ") or (
            len(filled) == 2 and lines[position].cells[0][-1:] == ":"
        )
        if len(filled) > 1 and len(filled & named) >= 0.7 * len(named) and not is_note:
            return position
    return 0


def _table(lines: list[_Line]) -> Table:
    if not lines:
        raise Refused("is empty.")
    position = _header_position(lines)
    titles = lines[position].cells
    body = [line for line in lines[position + 1 :] if line.cells != titles]
    width = max(len(line.cells) for line in lines[position:])
    check_size(len(body), width)
    if overlong := next((line for line in body if len(line.cells) > len(titles)), None):
        raise Refused(
            f"has more cells in row {overlong.number} than column names in row {lines[position].number}. "
            "Name every column, and put quotation marks around cells that hold the separator."
        )
    columns: dict[str, int] = {}
    for column, title in enumerate(titles):
        if title or any(column < len(line.cells) and line.cells[column] for line in body):
            name = title or f"Column {column + 1}"
            columns[f"{name} (column {column + 1})" if name in columns else name] = column
    padded = (line.cells + [""] * (width - len(line.cells)) for line in body)
    rows = [{name: cells[column] for name, column in columns.items()} for cells in padded]
    return Table(list(columns), rows, [line.number for line in body])
