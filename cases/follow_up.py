"""From a table's time and status cells to each patient's follow-up, and their label at a horizon."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from cases.classes import class_key
from cases.numbers import decimal_mark, number_in

DIED, SURVIVED = "died", "survived"
EVENT, CENSORED, UNKNOWN = MEANINGS = ("event", "censored", "unknown")
# So that 365 days, 12 months and 1 year all reach a one-year horizon.
DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365 / 12, "years": 365.0}
LONGEST_YEARS = 100

NO_DATA = "The table has no survival time or status for it."
CENSORED_EARLY = "Censored before the horizon, so its status then is unknown."
UNDATED_DEATH = "Its time of death is missing, and its last contact was before the horizon."

_TIME = re.compile(
    r"(?P<alive>alive ?\(?|> ?)?(?P<number>\d[\d.,' ]{0,20}?(e\+?\d\d?)?) ?(?P<unit>day|week|month|year)?s?"
    r"( later)?\)?(?P<plus>\+)?"
)
_THOUSANDS = re.compile(r"[1-9]\d?\.\d{3}")

Key = TypeVar("Key")
Cells = Mapping[str, object]


@dataclass(frozen=True)
class Rule:
    """Without a status column, a plain time is an event, and one like "ALIVE (361 days later)" is censored."""

    time: list[str]
    unit: str
    status: str = ""
    meanings: dict[str, str] = field(default_factory=dict)  # of each status value
    horizon: float = 1
    horizon_unit: str = "years"

    @property
    def columns(self) -> list[str]:
        return [*self.time, self.status] if self.status else self.time

    @property
    def values_by_meaning(self) -> list[tuple[str, list[str]]]:
        groups = {
            meaning: [value for value in self.meanings if self.meanings[value] == meaning] for meaning in MEANINGS
        }
        return [(meaning, values) for meaning, values in groups.items() if values]

    @property
    def horizon_days(self) -> float:
        return in_days(self.horizon, self.horizon_unit)

    @property
    def horizon_text(self) -> str:
        return f"{self.horizon:g} {self.horizon_unit[:-1] if self.horizon == 1 else self.horizon_unit}"


class FollowUp(NamedTuple):
    """It has a label or a reason why not. `days` is None unless both time and status are known."""

    label: str = ""
    reason: str = ""
    days: float | None = None
    event: bool = False


def in_days(time: float, unit: str) -> float:
    return round(time * DAYS_IN[unit], 6)


def follow_up(rule: Rule, cells_of: Mapping[Key, Cells]) -> dict[Key, FollowUp]:
    meanings = {class_key(value): meaning for value, meaning in rule.meanings.items()}
    # Cases with the same cells are worked out once.
    columns = rule.columns
    own = [[str(cells[name]) if name in cells else None for cells in cells_of.values()] for name in columns]
    rows = list(zip(*own, strict=True))
    distinct = {row: {k: v for k, v in zip(columns, row, strict=True) if v is not None} for row in set(rows)}
    mark = _decimal_mark([cell for column in own[: len(rule.time)] for cell in column if cell is not None], rule.unit)
    deaths = _column_of_deaths(rule, meanings, map(distinct.__getitem__, rows)) if len(rule.time) > 1 else ""
    found = {row: _of_case(rule, meanings, cells, mark, deaths) for row, cells in distinct.items()}
    return dict(zip(cells_of, map(found.__getitem__, rows), strict=True))


def _column_of_deaths(rule: Rule, meanings: Mapping[str, str], rows: Iterable[Cells]) -> str:
    """Of two time columns, the one that the dead have and the living lack. Empty if neither is like that."""
    by_status = Counter(
        (name, str(cells.get(rule.status, ""))) for cells in rows for name in rule.time if name in cells
    )
    filled: Counter[tuple[str, str | None]] = Counter()
    for (column, status), count in by_status.items():
        filled[column, meanings.get(class_key(status))] += count
    living = sum(filled[column, CENSORED] for column in rule.time)
    return next((name for name in rule.time if filled[name, EVENT] and filled[name, CENSORED] < living / 10), "")


def is_time(cell: str) -> bool:
    return _time(cell, "days", ".") is not None


def _decimal_mark(cells: list[str], unit: str) -> str:
    """Among whole days, 1.204 is over three years, and not just over a day."""
    dotted = [cell for cell in cells if "." in cell]
    return "," if unit == "days" and dotted and all(map(_THOUSANDS.fullmatch, dotted)) else decimal_mark(cells)


def _time(cell: str, unit: str, mark: str) -> tuple[float, bool] | None:
    """The days, and whether the cell itself says that the patient was still alive."""
    match = _TIME.fullmatch(cell.casefold())
    if not match or not (number := number_in(match["number"].strip(), mark)):
        return None
    return in_days(number.value, f"{match['unit']}s" if match["unit"] else unit), bool(match["alive"] or match["plus"])


def _of_case(rule: Rule, meanings: Mapping[str, str], cells: Cells, mark: str, deaths: str) -> FollowUp:
    if not any(column in cells for column in rule.columns):
        return FollowUp(reason=NO_DATA)
    meaning = EVENT
    if rule.status:
        if rule.status not in cells:
            return FollowUp(reason="Its status is missing.")
        status = str(cells[rule.status])
        if class_key(status) not in meanings:
            return FollowUp(reason=f"The task does not say yet what the status '{status[:60]}' means.")
        if (meaning := meanings[class_key(status)]) == UNKNOWN:
            return FollowUp(reason=f"Its status, '{status[:60]}', counts as unknown.")
    times = [_time(str(cells[column]), rule.unit, mark) for column in rule.time if column in cells]
    if not times:
        return FollowUp(reason="Its survival time is missing.")
    if None in times:
        return FollowUp(reason="Its survival time is not a number of zero or more.")
    days, alive = max(filter(None, times))  # a death comes no earlier than the last contact
    if days > in_days(LONGEST_YEARS, "years"):
        return FollowUp(reason=f"Its survival time is over {LONGEST_YEARS} years.")
    undated = meaning == EVENT and bool(deaths) and deaths not in cells  # its time is only the last contact
    event = meaning == EVENT and not alive and not undated
    if days >= rule.horizon_days:
        return FollowUp(SURVIVED, "", days, event)
    if event:
        return FollowUp(DIED, "", days, event)
    return FollowUp("", UNDATED_DEATH if undated else CENSORED_EARLY, days, event)
