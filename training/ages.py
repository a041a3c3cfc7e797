"""The column of ages: the one that the user chose, or else one that is named for age."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

from cases.access import Visitor, blinded_cases
from cases.bulk import json_by
from cases.classes import class_key, words_in
from cases.errors import Refused
from cases.lookup import named
from cases.models import Task
from cases.numbers import decimal_mark, number_in

CellsOf = Mapping[str, Mapping[str, Any]]  # each case's cells, by column

_AGE = {"age", "âge", "alter", "edad", "edat", "età", "idade", "leeftijd", "ålder", "alder", "ikä", "wiek"}
_AGE |= {"věk", "vek", "életkor", "yaş", "возраст", "вік", "ηλικία", "年龄", "年齢", "나이"}
_OF_THE_OUTCOME = {"death", "died", "last", "follow", "followup", "progression", "recurrence", "relapse", "event"}
_OF_THE_OUTCOME |= {"décès", "deces", "récidive", "tod", "rezidiv", "muerte", "fallecimiento", "decesso", "morte"}
_OF_THE_OUTCOME |= {"óbito", "overlijden", "död", "død", "zgonu", "úmrtí", "ölüm", "смерти"}


def ages_in(cells_of: CellsOf, task: Task | None, chosen: str = "") -> tuple[str, dict[str, float]]:
    """The column and its ages, or nothing. Of several, the fullest is taken, and then the most plainly named."""
    columns = [chosen] if chosen else filter(_is_named_for_age, _columns(cells_of, task))
    found = {column: ages for column in columns if (ages := _numbers(cells_of, column))}
    best = min(found, key=lambda name: ("group" in words_in(name), -len(found[name]), len(name), name), default="")
    return best, found.get(best, {})


def age_column(task: Task, chosen: str = "") -> str:
    """Empty if the chosen column holds no ages, or none is named for age."""
    return ages_in(_cells_of(task), task, chosen)[0]


def age_choices(task: Task, user: Visitor | None) -> dict[str, str]:
    if user and blinded_cases(user).filter(cohort=task.cohort).exists():
        return {}
    cells_of = _cells_of(task)
    guess = ages_in(cells_of, task)[0]
    numeric = (column for column in _columns(cells_of, task) if _has_early_number(cells_of, column))
    return {"": f"{guess} (found by its name)" if guess else "None", **{column: column for column in numeric}}


def with_age_checked(task: Task, settings: Any) -> Any:
    if not settings.age_column:
        return settings
    cells_of = _cells_of(task)
    column = named(_columns(cells_of, task), settings.age_column, "column", "age_column")
    if not _numbers(cells_of, column):
        raise Refused(f"{column} needs numbers that vary, for at least half of the labelled cases.", "age_column")
    return settings.model_copy(update={"age_column": column})


def _cells_of(task: Task) -> CellsOf:
    return json_by(task.cohort.cases.filter(labels__task=task), "name", "columns")


def _columns(cells_of: CellsOf, task: Task | None) -> list[str]:
    sources = set(map(class_key, task.source_columns if task else ()))
    columns = {column for cells in cells_of.values() for column in cells}
    return sorted((column for column in columns if class_key(column) not in sources), key=str.casefold)


def _is_named_for_age(column: str) -> bool:
    words = set(words_in(column))
    return bool(words & _AGE) and not words & _OF_THE_OUTCOME


def _has_early_number(cells_of: CellsOf, column: str) -> bool:
    """A quick look, since the form asks it of every column."""
    return any(number_in(str(cells.get(column, ""))) for cells in islice(cells_of.values(), 200))


def _numbers(cells_of: CellsOf, column: str) -> dict[str, float]:
    """Empty unless half of the cases have one. A number in another unit, such as 8 months, counts as a gap."""
    cells = {case: str(own[column]) for case, own in cells_of.items() if column in own}
    mark = decimal_mark(cells.values())
    numbers = {case: number for case, cell in cells.items() if (number := number_in(cell, mark))}
    units = Counter(number.unit or "year" for number in numbers.values())
    usual = max(units, key=units.__getitem__, default="")
    ages = {case: number.value for case, number in numbers.items() if (number.unit or "year") == usual}
    return ages if len(ages) >= len(cells_of) / 2 and len(set(ages.values())) > 1 else {}
