"""A fixed split that a column of the cohort's table dictates."""

from collections.abc import Sequence
from typing import Any

from cases.bulk import json_by
from cases.errors import Refused
from cases.lookup import named
from cases.models import Cohort
from training.learning.splits import role_in
from training.models import Enrolment


def columns_of(cohort: Cohort) -> dict[str, dict[str, str]]:
    """Each column's values, by case name."""
    columns: dict[str, dict[str, str]] = {}
    for name, cells in json_by(cohort.cases.all(), "name", "columns").items():
        for column, value in cells.items():
            columns.setdefault(column, {})[name] = str(value)
    return columns


def split_columns(cohort: Cohort) -> list[str]:
    return [column for column, values in columns_of(cohort).items() if "test" in map(role_in, set(values.values()))]


def rows_from_column(
    cohort: Cohort, typed: str, repeats: int, enrolments: Sequence[Enrolment]
) -> tuple[str, list[Any]]:
    """The column's name, and the split as rows. A case with nothing in the column is left out."""
    if not typed:
        raise Refused("Name a column of the table that says train, validation or test.", "split_column")
    columns = columns_of(cohort)
    values = columns[column := named(columns, typed, "column", "split_column")]
    roles = {}
    for row in enrolments:
        if not (value := values.get(row.case_name, "").strip()):
            row.left_out = row.left_out or f"It has nothing in the column {column}."
        elif not row.left_out:
            roles[row.case_name] = role_in(value)
            if not roles[row.case_name]:
                message = f"Case {row.case_name} has '{value}' in {column}. Use train, validation or test."
                raise Refused(message, "split_column")
    rows = [{"case_id": name, "fold": 1, "role": role} for name, role in roles.items()]
    return column, [row | {"repeat": repeat} for repeat in range(1, repeats + 1) for row in rows]
