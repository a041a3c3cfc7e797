"""Tasks whose labels are made from survival time, status and a horizon."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from cases import audit
from cases.access import Visitor
from cases.bulk import json_by
from cases.classes import class_key, in_natural_order, usual_spellings
from cases.errors import Refused
from cases.follow_up import (
    DAYS_IN,
    DIED,
    EVENT,
    LONGEST_YEARS,
    MEANINGS,
    NO_DATA,
    SURVIVED,
    Cells,
    FollowUp,
    Rule,
    follow_up,
    in_days,
)
from cases.labels import set_labels
from cases.lookup import named
from cases.models import ID_LENGTH, Case, Cohort, Task
from cases.names import free_name
from cases.survival_guesses import MOST_STATUSES, likely_status, likely_unit, time_columns


@dataclass(frozen=True, eq=False)
class SurvivalTable:
    """The imported cells of a cohort's cases, by case id."""

    cells_of: dict[str, Cells]

    @classmethod
    def of(cls, cohort: Cohort, user: Visitor | None) -> "SurvivalTable":
        cases: QuerySet[Case] = Case.objects.visible_to(user) if user else Case.objects.all()
        return cls(json_by(cases.filter(cohort=cohort), "name", "columns"))

    @cached_property
    def values(self) -> dict[str, Counter[str]]:
        columns = defaultdict(list)
        for cells in self.cells_of.values():
            for column, cell in cells.items():
                columns[column].append(cell)
        return {column: Counter(map(str, cells)) for column, cells in columns.items()}

    def statuses(self, column: str) -> dict[str, int]:
        """Each value in its usual spelling, with its number of cases."""
        cells = self.values.get(column, Counter())
        usual = usual_spellings(cells.elements(), key=class_key)
        counts = Counter(usual[cell] for cell in cells.elements())
        return {value: counts[value] for value in in_natural_order(counts)}

    def rule(
        self,
        time: Sequence[str],
        unit: str = "",
        status: str | None = None,
        meanings: Mapping[str, str] | None = None,
        horizon: float = 1,
        horizon_unit: str = "years",
    ) -> Rule:
        """What was asked for, checked and spelt as the table spells it. A status of "" says that there is none."""
        time = list(dict.fromkeys(named(self.values, column, "column", "time") for column in time))
        if not 1 <= len(time) <= 2:
            raise Refused("Choose one time column, or two if deaths and last contacts have one each.", "time")
        if wrong := set(time) - set(time_columns({column: self.values[column] for column in time})):
            raise Refused(f"{min(wrong)} does not hold lengths of time, such as 412 or 13.5.", "time")
        if not (unit := unit or likely_unit(time)):
            raise Refused(f"Say whether {' and '.join(time)} is in days, weeks, months or years.", "unit")
        unit, horizon_unit = _unit(unit, "unit"), _unit(horizon_unit, "horizon_unit")
        if not 0 < in_days(horizon, horizon_unit) <= in_days(LONGEST_YEARS, "years"):
            raise Refused(f"The horizon must be above zero, and {LONGEST_YEARS} years at most.", "horizon")
        status = self._status(status, time)
        return Rule(time, unit, status, self._meanings(status, meanings or {}), horizon, horizon_unit)

    def preview(self, rule: Rule) -> "Preview":
        return Preview(rule, self, follow_up(rule, self.cells_of))

    def _status(self, status: str | None, time: list[str]) -> str:
        if status is None and (likely := likely_status(self.values)):
            raise Refused(f"{likely} looks like the status column. Choose it, or say that there is none.", "status")
        if not status:
            if len(time) > 1:
                raise Refused("With two time columns, a status column must say who died.", "status")
            return ""
        status = named(self.values, status, "column", "status")
        if status in time or len(self.statuses(status)) > MOST_STATUSES:
            raise Refused(f"{status} cannot be the status. Choose a column that says who is dead or alive.", "status")
        return status

    def _meanings(self, status: str, given: Mapping[str, str]) -> dict[str, str]:
        if not status:
            if given:
                raise Refused("Choose the status column whose values these are.", "status")
            return {}
        values = {class_key(value): value for value in self.statuses(status)}
        meanings = {}
        for typed, meaning in given.items():
            value = values.get(class_key(typed)) or named(values.values(), typed, f"value of {status}", "meanings")
            meanings[value] = named(MEANINGS, meaning, "meaning", "meanings")
        if unsaid := [f"'{value}'" for value in values.values() if value not in meanings]:
            raise Refused(f"Say what {', '.join(unsaid)} means: event, censored or unknown.", "meanings")
        if EVENT not in meanings.values():
            raise Refused(f"At least one value of {status} must mean the event.", "meanings")
        return meanings


def _unit(typed: str, field: str) -> str:
    return named(DAYS_IN, typed.strip().casefold().removesuffix("s") + "s", "unit", field)


@dataclass(frozen=True)
class Preview:
    """What a rule makes of each case."""

    rule: Rule
    table: SurvivalTable
    cases: dict[str, FollowUp]

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(
            each.label or ("no_data" if each.reason == NO_DATA else "unknown") for each in self.cases.values()
        )
        return {key: found[key] for key in (DIED, SURVIVED, "unknown", "no_data")}

    @property
    def summary(self) -> str:
        text = "{died:,} died, {survived:,} survived, {unknown:,} unknown".format(**self.counts)
        return text + (f"; {absent:,} with no survival data" if (absent := self.counts["no_data"]) else "")

    @cached_property
    def left_out(self) -> list[dict[str, str]]:
        """Those with no data at all come last."""

        def cells(case: str, columns: Sequence[str]) -> str:
            own = self.table.cells_of[case]
            return " / ".join(str(own[column]) for column in columns if column in own)

        rows = [
            {"case_id": case, "time": cells(case, self.rule.time), "status": cells(case, [self.rule.status])}
            | {"reason": each.reason}
            for case, each in self.cases.items()
            if each.reason
        ]
        return sorted(rows, key=lambda row: row["reason"] == NO_DATA)

    @property
    def reasons(self) -> list[tuple[str, int]]:
        return list(Counter(row["reason"] for row in self.left_out).items())

    @property
    def warnings(self) -> list[str]:
        empty = [label for label in (DIED, SURVIVED) if not self.counts[label]]
        found = [f"No case counts as {label}. Check the unit and the horizon." for label in empty]
        if not self.rule.status:
            found.append("There is no status column, so a plain number counts as a death at that time.")
        return found

    def as_json(self) -> dict[str, Any]:
        return {"rule": asdict(self.rule), "counts": self.counts, "warnings": self.warnings, "left_out": self.left_out}


def rule_of(task: Task) -> Rule:
    if not task.survival:
        raise Refused(f"{task} is not a survival task.")
    return Rule(**task.survival)


def follow_up_of(task: Task) -> dict[int, FollowUp]:
    """By the case's pk, from today's table."""
    return follow_up(rule_of(task), json_by(task.cohort.cases.all(), "pk", "columns"))


def default_name(rule: Rule) -> str:
    return f"Survival at {rule.horizon_text}"


@transaction.atomic
def save_survival_task(
    cohort: Cohort, rule: Rule, user: Visitor | None, name: str = "", task: Task | None = None
) -> Task:
    """Makes the task or, given one, changes its rule. Reviewed labels stay."""
    action = "changed" if task else "created"
    if task is None:
        task = Task(cohort=cohort, classes=[DIED, SURVIVED], positive=SURVIVED)
    elif (name := name or task.name) == default_name(rule_of(task)):
        name = ""  # it names the horizon, so it follows
    task.name = free_name(name.strip() or default_name(rule), cohort.tasks.exclude(pk=task.pk), "task")
    if len(task.name) > ID_LENGTH:
        raise Refused(f"A task's name may have {ID_LENGTH} characters at most.", "name")
    if task.pk is None:
        _refuse_column_name(task)
    task.survival = asdict(rule)
    task.save()
    relabel(task, user)
    audit.record(user, action, f"task {task}: {_source(rule)}", cohort)
    return task


def _refuse_column_name(task: Task) -> None:
    """An import would take that column's cells for this task's labels."""
    columns = {column for cells in task.cohort.cases.values_list("columns", flat=True) for column in cells}
    if class_key(task.name) in map(class_key, columns):
        raise Refused(f"The table has a column called {task.name}. Choose another name.", "name")


def relabel(task: Task, user: Visitor | None) -> int:
    values = {(case, ""): each.label for case, each in follow_up_of(task).items()}
    return set_labels(task, values, source=_source(rule_of(task)), user=user)


def _source(rule: Rule) -> str:
    return f"survival at {rule.horizon_text}, from {', '.join(rule.columns)}"
