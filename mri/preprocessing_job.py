"""Preprocessing as a job of its own: one visit for the viewer, or a whole cohort ahead of its experiments."""

import json
import logging
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from cases import audit, store
from cases.access import Visitor
from cases.errors import Refused
from cases.models import Case, Cohort
from jobs.models import Job
from jobs.operations import enqueue
from jobs.running import Run
from mri.visits import CaseVisit, visits_of, visits_to_tally

logger = logging.getLogger(__name__)

ONE_VISIT, WHOLE_COHORT = "preprocess-visit", "preprocess-scans"


def jobs_of_visit(case: Case, timepoint: int) -> QuerySet[Job]:
    return Job.objects.filter(
        cohort=case.cohort_id, kind=ONE_VISIT, params__case_id=case.pk, params__timepoint=timepoint
    )


@transaction.atomic
def preprocess_visit(case: Case, visit: CaseVisit, user: Visitor) -> None:
    """Does nothing if it is done or under way. What failed before is tried again."""
    if visit.unready() and not jobs_of_visit(case, visit.timepoint).filter(state__in=Job.ACTIVE).exists():
        enqueue(ONE_VISIT, "Preprocess a case's scans", case.cohort, user, case_id=case.pk, timepoint=visit.timepoint)
        audit.record(user, "started", f"preprocessing of case {case}, {visit.name.lower()}", case.cohort)


def preprocess_cohort(cohort: Cohort, user: Visitor) -> Job:
    """The job that is already under way, if there is one."""
    if not visits_to_tally(cohort.scans.all()):
        raise Refused("The cohort has no ready T1, T1Gd, T2 or FLAIR scan to preprocess.")
    with transaction.atomic():
        if job := Job.objects.filter(cohort=cohort, kind=WHOLE_COHORT, state__in=Job.ACTIVE).first():
            return job
        audit.record(user, "started", "preprocessing of all scans", cohort)
        return enqueue(WHOLE_COHORT, "Preprocess all scans", cohort, user)


def work(run: Run, **place: int) -> dict[str, Any]:
    """`place` narrows the cohort's scans to a `case_id` and a `timepoint`."""
    visits = visits_of(run.job.cohort.scans.filter(**place))
    due, failed = [visit for visit in visits if visit.unready()], 0
    run.stage("Preprocessing the scans", len(visits), "visits", done=len(visits) - len(due))
    for visit in due:
        if failures := _failures(run, visit):
            with store.writing(visit.failures_path) as draft:
                draft.write_text(json.dumps(failures))
            failed += 1
        else:
            visit.failures_path.unlink(missing_ok=True)
        run.advance()
    return {"visits": len(visits), "failed": failed}


def _failures(run: Run, visit: CaseVisit) -> dict[str, str]:
    """By sequence, since one bad sequence must not keep the others from view."""
    if not (reason := _attempt(run, visit, visit.sequences)):
        return {}
    missing = list(visit.unready())
    if len(missing) == 1 or not visit.has_frame:
        return dict.fromkeys(missing, reason)
    return {kind: own for kind in missing if (own := _attempt(run, visit, [kind]))}


def _attempt(run: Run, visit: CaseVisit, sequences: list[str]) -> str:
    from mri.preprocessing import ScanError, prepared

    try:
        prepared(run, visit.scans, sequences=sequences)
    except ScanError as error:
        return str(error)
    except RuntimeError as error:  # SimpleITK's only kind
        if store.disk_is_full(error):
            raise
        logger.exception("Case %s", visit.case_id)
        return "Preprocessing broke down on these scans. The job's log has the details."
    return ""
