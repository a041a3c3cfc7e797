"""What an import would do, worked out before anything is written."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from cases.importing.options import Options
from cases.models import Cohort


class Outcome(StrEnum):
    """Of two outcomes for one row, the earlier is shown."""

    SKIPPED = "skipped"
    CONFLICT = "conflict"
    ADDED = "added"
    CHANGED = "changed"
    UNCHANGED = "unchanged"


_RANK = {outcome: rank for rank, outcome in enumerate(Outcome)}
REPORT_HEADER = ("source", "case", "slide", "outcome", "reason")


@dataclass(slots=True, eq=False)
class Entry:
    """One table row or one file, and what became of it."""

    source: str
    case: str = ""
    slide: str = ""
    outcome: Outcome = Outcome.UNCHANGED
    reason: str = ""

    def mark(self, outcome: Outcome, reason: str = "") -> None:
        if _RANK[outcome] < _RANK[self.outcome]:
            self.outcome = outcome
        if reason not in self.reason:
            self.reason = f"{self.reason} {reason}".lstrip()


@dataclass(slots=True, eq=False)
class Row(Entry):
    """`details` are its stain, preparation and mpp; `cells` are its columns that have no role."""

    site: str = ""
    details: dict[str, str] = field(default_factory=dict)
    cells: dict[str, str] = field(default_factory=dict)


@dataclass
class Plan:
    cohort: Cohort  # not saved yet, if the import creates it
    options: Options
    allowed: Callable[[Path], bool]
    has_tables: bool = False
    rows: list[Row] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)
    # What the cohort will hold: each case's site, and its slides' names.
    site_of: dict[str, str] = field(default_factory=dict)
    slides_of: dict[str, list[str]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    without_file: int = 0  # slides that the rows name and the given folder lacks
    # For the preview: each table's header and mapping, and what each other column becomes.
    tables: list[dict[str, Any]] = field(default_factory=list)
    columns: list[dict[str, Any]] = field(default_factory=list)

    @property
    def live_rows(self) -> list[Row]:
        return [row for row in self.rows if row.outcome != Outcome.SKIPPED]

    def report(self) -> list[list[str]]:
        """What needs a look comes first."""
        entries = sorted([*self.rows, *self.files], key=lambda entry: _RANK[entry.outcome])
        return [[entry.source, entry.case, entry.slide, entry.outcome.value, entry.reason] for entry in entries]

    def summary(self) -> dict[str, Any]:
        outcomes = Counter(entry.outcome for entry in (*self.rows, *self.files))
        return {
            "counts": dict(+self.counts),
            "outcomes": {outcome.value: outcomes[outcome] for outcome in Outcome},
            "without_file": self.without_file,
            "tables": self.tables,
            "columns": self.columns,
        }


def entries_of(report: list[list[str]], outcome: str, search: str) -> list[list[str]]:
    search = search.strip().casefold()
    return [entry for entry in report if outcome in ("", entry[3]) and search in " ".join(entry).casefold()]
