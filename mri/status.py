"""What a cohort's scans amount to, and what they lack."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, QuerySet, Subquery
from django.utils.text import get_text_list

from cases.listing import count_by
from cases.models import Case, Cohort
from mri.models import BASELINE, Scan

_FIELDS = ("kind", "timepoint", "state", "reason", "path", "digest", "shape", "spacing", "duplicate_of")


def state_counts(scans: QuerySet[Scan]) -> dict[str, int]:
    counts = count_by(scans, "state")
    return {state: counts[state] for state in Scan.State.values if counts[state]}


def with_twins(scans: QuerySet[Scan], among: QuerySet[Scan]) -> QuerySet[Scan]:
    """Adds `duplicate_of`: another case of the cohort that holds the same image. Masks may well be alike."""
    # Only the digest is left to look up by. Given the choice, SQLite goes through the whole cohort for each scan.
    alike = Scan.objects.alias(owner=F("cohort") + 0).filter(owner=OuterRef("cohort"), digest=OuterRef("digest"))
    twins = alike.filter(Exists(among.filter(pk=OuterRef("pk"))), kind__in=Scan.SEQUENCES)
    others = twins.exclude(digest="").exclude(case=OuterRef("case"))
    return scans.annotate(duplicate_of=Subquery(others.order_by("pk").values("case__name")[:1]))


def usable(scans: QuerySet[Scan]) -> QuerySet[Scan]:
    """The sequences that models can use."""
    return scans.filter(timepoint=BASELINE, state=Scan.State.READY, kind__in=Scan.SEQUENCES)


def sequences_in(scans: QuerySet[Scan]) -> list[str]:
    """Those that any case has at baseline."""
    counts = count_by(usable(scans), "kind")
    return [kind for kind in Scan.SEQUENCES if counts[kind]]


def incomplete_cases(scans: QuerySet[Scan], expected: Collection[str]) -> QuerySet[Case]:
    """The cases with scans whose baseline lacks one of the `sequences_in` them."""
    complete = usable(scans).order_by().values("case").annotate(kinds=Count("kind", distinct=True))
    complete = complete.filter(kinds=len(expected))
    return Case.objects.filter(pk__in=scans.values("case")).exclude(pk__in=complete.values("case"))


def what_is_missing(own: Iterable[Any], expected: Collection[str]) -> str:
    """A sentence about one case's baseline, or nothing."""
    baseline = [scan for scan in own if scan.timepoint == BASELINE]
    if not baseline:
        return "No baseline visit: all its scans are follow-ups."
    present = {scan.kind for scan in baseline if scan.state in (Scan.State.READY, Scan.State.PENDING)}
    missing = [kind for kind in expected if kind not in present]
    return f"No {get_text_list([*missing], 'or')} at baseline." if missing else ""


def scan_status(cohort: Cohort) -> dict[str, Any]:
    """For `coverslip status`."""
    scans = cohort.scans.all()
    rows = with_twins(scans, scans).order_by("case__name", "name")
    expected = sequences_in(scans)
    incomplete = defaultdict(list)
    lacking = Scan.objects.filter(case__in=incomplete_cases(scans, expected)).order_by("case__name")
    for scan in lacking.values_list("case__name", "timepoint", "kind", "state", named=True):
        incomplete[scan.case__name].append(scan)
    gaps = {case: what_is_missing(own, expected) for case, own in incomplete.items()}
    return {
        "scan_states": state_counts(scans),
        "scans": [
            dict(zip(("scan_id", "case_id", "site", *_FIELDS), row, strict=True))
            for row in rows.values_list("name", "case__name", "case__site__name", *_FIELDS)
        ],
        "missing_sequences": {case: gap for case, gap in gaps.items() if gap},
    }
