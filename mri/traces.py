"""What the cache holds of scans that are being deleted."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from cases import store
from cases.models import Case
from cases.traces import Trace, remove_on_commit
from mri.models import Scan
from mri.visits import visits_of

_CUBE_SIDES = range(24, 193, 8)


def forget_scans(cases: QuerySet[Case], **_: Any) -> None:
    """Whatever was made from a scan that is gone once the transaction ends. The cases may keep other scans."""
    scans = Scan.objects.filter(case__in=cases)
    traces = [Trace(digest, "scans", "") for digest in scans.values_list("digest", flat=True)]
    for visit in visits_of(scans):
        traces += traces_of_visit(visit.files.visit_key, [scan.digest for scan in visit.scans.values()])
    remove_on_commit(Scan, traces)


def traces_of_visit(key: str, digests: Iterable[str]) -> list[Trace]:
    files = [("scans", key), *(("scan-cubes", store.fingerprint(key, side)) for side in _CUBE_SIDES)]
    return [Trace(digest, *each) for digest in digests for each in files]
