"""Which of a case's readable scans are ready: one of each kind at each visit."""

from collections.abc import Iterable

from cases.bulk import batches, update_rows
from mri.models import Scan

WAITING = "It has not been checked yet. If its job has stopped, import it again."
NO_SEQUENCE = "Its name does not say which sequence or mask it is. Choose one on the Scans page."
NO_VISIT = "'{}' in its names may stand for a visit. Say which on the Scans page, or with the visits command."


def settle(case_ids: Iterable[int]) -> None:
    """Of two scans for one place, a person's choice wins, and then the earlier."""
    for batch in batches(case_ids):
        scans = Scan.objects.filter(case__in=batch).exclude(state__in=(Scan.State.PENDING, Scan.State.UNREADABLE))
        used: dict[tuple[int, int, str], Scan] = {}
        changed = []
        for scan in scans.order_by("-corrected", "pk"):
            before = scan.state, scan.reason
            place = scan.case_id, scan.timepoint, scan.kind
            scan.state, scan.reason = _state(scan, scan if scan.needs_visit else used.setdefault(place, scan))
            changed += [scan] * (before != (scan.state, scan.reason))
        update_rows(changed, ["state", "reason"])


def _state(scan: Scan, used: Scan) -> tuple[str, str]:
    if not scan.kind:
        return Scan.State.NEEDS_SEQUENCE, NO_SEQUENCE
    if scan.needs_visit:
        return Scan.State.NEEDS_VISIT, NO_VISIT.format(scan.visit_words)
    if used is not scan:
        return Scan.State.DUPLICATE, f"{used} is this visit's {used.get_kind_display()}. Correct or delete one of them."
    return Scan.State.READY, ""
