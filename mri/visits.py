"""A visit's ready scans, and how far their preprocessing has come."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.db.models import QuerySet, TextChoices

from mri.models import Scan, visit_name
from mri.visit_files import VisitFiles, visit_key

if TYPE_CHECKING:
    from mri.prepared import Prepared


class Progress(TextChoices):
    READY = "ready", "Preprocessed"
    PENDING = "pending", "Not preprocessed"
    FAILED = "failed", "Preprocessing failed"


@dataclass
class CaseVisit:
    case_id: int
    timepoint: int
    scans: dict[str, Scan] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return visit_name(self.timepoint)

    @property
    def sequences(self) -> list[str]:
        return [kind for kind in Scan.SEQUENCES if kind in self.scans]

    @cached_property
    def files(self) -> VisitFiles:
        return VisitFiles(visit_key(self.scans))

    @cached_property
    def prepared(self) -> "Prepared":
        from mri.prepared import Prepared  # SimpleITK is slow to import

        return Prepared(self.files.visit_key)

    @property
    def has_frame(self) -> bool:
        return self.files.has_frame(self.scans)

    @property
    def failures_path(self) -> Path:
        """Keyed as the results are, so that replacing a scan forgets what went wrong with the old one."""
        return self.files.path("failures", ".json")

    def unready(self) -> dict[str, str]:
        """The sequences that the cache lacks, each with the cause if preprocessing has failed on it."""
        framed = self.has_frame
        missing = [kind for kind in self.sequences if not (framed and self.files.has(kind))]
        failed = missing and self.files.has("failures", ".json")
        failures = json.loads(self.failures_path.read_text()) if failed else {}
        return {kind: failures.get(kind, "") for kind in missing}

    @cached_property
    def outcome(self) -> tuple[Progress, str]:
        """The state, and the causes of any failure."""
        unready = self.unready()
        if reason := " ".join(dict.fromkeys(filter(None, unready.values()))):
            return Progress.FAILED, reason
        return Progress.PENDING if unready else Progress.READY, ""


def visits_of(scans: QuerySet[Scan]) -> list[CaseVisit]:
    """Those with a ready sequence, in one query."""
    return _grouped(scans.filter(state=Scan.State.READY).order_by("pk"))


def visits_to_tally(scans: QuerySet[Scan]) -> list[CaseVisit]:
    """The same, several times faster. Their scans hold only what `outcome` needs."""
    ready = scans.filter(state=Scan.State.READY).order_by("pk")
    return _grouped(ready.values_list("case_id", "timepoint", "kind", "digest", named=True))


def _grouped(scans: Iterable[Any]) -> list[CaseVisit]:
    found: dict[tuple[int, int], dict[str, Scan]] = defaultdict(dict)
    for scan in scans:
        found[scan.case_id, scan.timepoint].setdefault(scan.kind, scan)
    visits = (CaseVisit(*place, own) for place, own in sorted(found.items()))
    return [visit for visit in visits if visit.sequences]
