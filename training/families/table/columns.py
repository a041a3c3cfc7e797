"""The clinical columns that a model may take, and what their cells mean."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from cases.classes import class_key, classes_of
from cases.errors import Refused
from cases.lookup import named
from cases.models import Task
from cases.numbers import decimal_mark, lacks_number, number_in

MOST_CATEGORIES = 30
_STAGE = re.compile(r"\d ?[a-d]?", re.IGNORECASE)
_BAND = re.compile(r"[<>≤≥].*|.*\d\+|[\d.,]+ ?(-|–|to) ?[\d.,]+\D*")

Values = dict[str, float] | dict[str, str]


def is_source(column: str, task: Task) -> bool:
    return class_key(column) in map(class_key, task.source_columns)


def spelt(typed: Sequence[str], known: Collection[str], noun: str, field: str) -> list[str]:
    """In the order of `known`. A name that was split at its own commas is put together again."""
    by_pieces = {tuple(piece.strip().casefold() for piece in name.split(",")): name for name in known if "," in name}
    chosen, rest = set(), list(typed)
    while rest:
        lowered = tuple(piece.casefold() for piece in rest)
        joined = max((pieces for pieces in by_pieces if lowered[: len(pieces)] == pieces), key=len, default=())
        alone = not joined or all(piece in known for piece in rest[: len(joined)])
        chosen.add(named(known, rest[0], noun, field) if alone else by_pieces[joined])
        del rest[: 1 if alone else len(joined)]
    return [name for name in known if name in chosen]


def read_column(column: str, cells: Mapping[str, str]) -> Values:
    """Each case's number or, throughout, its category. A case whose cell means "missing" has neither."""
    distinct = {cell for cell in cells.values() if not lacks_number(cell)}
    mark = decimal_mark(distinct)
    numbers = {cell: found for cell in distinct if (found := number_in(cell, mark))}
    units = Counter(numbers[cell].unit for cell in cells.values() if cell in numbers and numbers[cell].unit)
    unit = max(units, key=units.__getitem__, default="")
    numbers = {cell: found for cell, found in numbers.items() if found.unit in ("", unit)}
    if len(numbers) == len(distinct) and (numbers or not classes_of(cells.values())):
        return {case: numbers[cell].value for case, cell in cells.items() if cell in numbers}
    if _is_measurement([cell for cell in cells.values() if cell in distinct], numbers):
        case = next(case for case, cell in cells.items() if cell in distinct and cell not in numbers)
        problem = f"{column} holds numbers, but case {case} has '{cells[case][:60]}'."
        advice = "Correct that cell or leave it empty or, if these are categories, begin each with a letter."
        raise Refused(f"{problem} {advice} Then import the table again.", "columns")
    categories = classes_of(cells.values())
    if (count := len(set(categories.values()))) > MOST_CATEGORIES:
        problem = f"{column} has {count:,} different values that are not numbers, like ids, dates or notes."
        raise Refused(f"{problem} A column can have {MOST_CATEGORIES} categories at most.", "columns")
    return {case: categories[cell] for case, cell in cells.items() if cell in categories}


def _is_measurement(filled: Sequence[str], numbers: Collection[str]) -> bool:
    """Despite its text. Stages such as 4a, and bands such as <40, 40-60 and >60, are categories."""
    distinct = set(filled)
    if len(numbers) < 2 or all(map(_STAGE.fullmatch, distinct)) or all(map(_BAND.fullmatch, distinct)):
        return False
    return 2 * len(numbers) >= len(distinct) or 2 * sum(cell in numbers for cell in filled) >= len(filled)
