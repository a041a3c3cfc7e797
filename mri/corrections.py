"""Correcting and deleting scans."""

import shutil
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from cases import audit, traces
from cases.access import Visitor
from cases.bulk import batches
from cases.errors import Refused
from cases.listing import count_by
from cases.models import Case
from cases.names import tidy
from jobs.models import Job
from mri.models import MAX_TIMEPOINT, Scan, visit_name
from mri.states import settle
from mri.traces import forget_scans


@transaction.atomic
def correct(scan: Scan, user: Visitor | None, kind: str | None = None, timepoint: int | None = None) -> None:
    """The scan takes that place from any other, and no import changes it again."""
    scan.kind = scan.kind if kind is None else kind
    scan.timepoint = scan.timepoint if timepoint is None else timepoint
    if scan.kind not in ("", *Scan.Kind.values):
        raise Refused(f"Choose the sequence from: {', '.join(Scan.Kind.values)}.", "kind")
    _check(scan.timepoint)
    place = {"kind": scan.kind, "timepoint": scan.timepoint}
    Scan.objects.filter(case=scan.case_id, **place).update(corrected=False)
    Scan.objects.filter(pk=scan.pk).update(**place, corrected=True, needs_visit=scan.needs_visit and timepoint is None)
    settle([scan.case_id])
    scan.refresh_from_db()
    audit.record(user, "changed", f"scan {scan} of case {scan.case} to {scan.place}", scan.cohort)


@transaction.atomic
def move_to_visit(scans: QuerySet[Scan], timepoint: int, user: Visitor | None) -> int:
    """For scans of one cohort. Where two then have one place, `settle` chooses between them."""
    _check(timepoint)
    if not (first := scans.select_related("cohort").first()):
        raise Refused("Choose the scans to move.", "scans")
    rows = dict(scans.values_list("pk", "case"))
    for batch in batches(rows):
        Scan.objects.filter(pk__in=batch).update(timepoint=timepoint, needs_visit=False)
        Scan.objects.filter(pk__in=batch).exclude(visit_key="").update(corrected=True)  # or an import reorders them
    settle(set(rows.values()))
    audit.record(user, "changed", f"the visit of {len(rows):,} scans to {visit_name(timepoint).lower()}", first.cohort)
    return len(rows)


def scans_named(scans: QuerySet[Scan], words: str) -> QuerySet[Scan]:
    if not (found := scans.exclude(visit_words="").filter(visit_words=tidy(words).casefold())).exists():
        raise Refused(f"No scan's visit depends on the words '{words}'.", "words")
    return found


def doubted_words(scans: QuerySet[Scan]) -> list[tuple[str, int]]:
    """With the number of scans that wait for each, the most first."""
    counts = count_by(scans.filter(needs_visit=True), "visit_words")
    return sorted(counts.items(), key=lambda each: (-each[1], each[0]))


def _check(timepoint: int) -> None:
    if not 0 <= timepoint <= MAX_TIMEPOINT:
        raise Refused(f"A timepoint runs from 0, the baseline, to {MAX_TIMEPOINT}.", "timepoint")


@transaction.atomic
def delete_scan(scan: Scan, user: Visitor | None) -> None:
    """A kept copy goes with the row. A file that was imported in place is not touched."""
    audit.record(user, "deleted", f"scan {scan} of case {scan.case}", scan.cohort)
    traces.refuse_while_in_use(scan.cohort)
    forget_scans(Case.objects.filter(pk=scan.case_id))
    scan.delete()
    settle([scan.case_id])


def discard_stopped_uploads() -> None:
    """The uploaded originals of a job that was cancelled before it began, or that died."""
    stopped = Job.objects.filter(kind="import-scans", params__uploaded=True).exclude(state__in=Job.ACTIVE)
    for folder in stopped.filter(finished_at__gt=timezone.now() - timedelta(weeks=2)).values_list("params__folder"):
        shutil.rmtree(folder[0], ignore_errors=True)
