"""A visit's volumes, and their preprocessing."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import path, reverse
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.decorators import api_view
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from cases import audit
from cases.access import Role
from cases.models import Case, Cohort
from jobs.api import JobSerializer
from jobs.models import Job
from mri import preprocessing_job, sending
from mri.models import Scan
from mri.visits import Progress, visits_to_tally


@extend_schema(operation_id="cases_visits_retrieve", methods=["GET"], responses=dict)
@extend_schema(operation_id="cases_visits_preprocess", methods=["POST"], request=None, responses=dict)
@api_view(["GET", "POST"])
def visit_detail(request: Request, pk: int, timepoint: int) -> Response:
    """The volumes of a visit, of which 0 is the baseline. A POST first starts preprocessing those that need it."""
    visit, case = sending.visit_for(request.user, pk, timepoint), get_object_or_404(Case, pk=pk)
    if request.method == "POST":
        preprocessing_job.preprocess_visit(case, visit, request.user)
    audit.viewed_row(request.user, case)
    job = preprocessing_job.jobs_of_visit(case, timepoint).first()  # before the cache, which it fills and then ends
    unready, facts = visit.unready(), visit.files.facts if visit.has_frame else None
    is_admin, brain_only = sending.may_see_faces(request.user, case), bool(facts and facts["brain_only"])

    def url_of(kind: str) -> str:
        return reverse("api:visit-volume", args=[pk, timepoint, kind])

    def describe(kind: str) -> dict[str, Any]:
        return {
            "kind": kind,
            "url": url_of(kind) if brain_only and kind not in unready else None,
            "head_url": reverse("api:scan-head", args=[visit.scans[kind].pk]) if is_admin else None,
            "reason": unready.get(kind, "" if brain_only else sending.MAY_SHOW_A_FACE),
        }

    masks = [kind for kind in Scan.MASKS if facts and (brain_only or is_admin) and visit.files.has(kind)]
    progress = JobSerializer(job).data if job and unready and job.state != Job.State.DONE else None
    return Response(
        {
            "state": visit.outcome[0],
            "job": progress and {name: progress[name] for name in ("state", "active", "stage", "error")},
            "facts": facts,
            "sequences": [describe(kind) for kind in visit.sequences],
            "masks": {kind: url_of(kind) for kind in masks},
        }
    )


@extend_schema(operation_id="cases_visits_volume", responses=sending.NIFTI)
@api_view(["GET"])
def visit_volume(request: Request, pk: int, timepoint: int, kind: str) -> HttpResponse:
    """The brain alone, at 1 mm: a mask, or a sequence in hundredths of a z-score with -10000 around it."""
    from mri.viewing import brain_volume

    visit = sending.visit_for(request.user, pk, timepoint)
    if kind not in (*visit.scans, Scan.Kind.BRAIN_MASK):
        raise NotFound("The visit has no such scan.")
    if kind in (unready := visit.unready()):
        raise NotFound(unready[kind] or sending.NOT_PREPROCESSED)
    return sending.send_masked(request, visit, kind, lambda: brain_volume(visit.prepared, kind), kind in Scan.MASKS)


@extend_schema(operation_id="scans_head", responses=sending.NIFTI)
@api_view(["GET"])
def scan_head(request: Request, pk: int) -> HttpResponse:
    """For admins: the whole scan, face and all, in hundredths of a z-score."""
    ready = Scan.objects.visible_to(request.user).filter(state=Scan.State.READY)
    return sending.send_whole_head(request, get_object_or_404(ready, pk=pk))


@extend_schema(operation_id="cohorts_preprocessing_retrieve", methods=["GET"], responses=dict)
@extend_schema(operation_id="cohorts_preprocessing_start", methods=["POST"], request=None, responses={202: dict})
@api_view(["GET", "POST"])
def cohort_preprocessing(request: Request, pk: int) -> Response:
    """How many visits are in each state, and why any failed. A POST starts a job for all that are not ready."""
    role = Role.RESEARCHER if request.method == "POST" else Role.PATHOLOGIST
    cohort = get_object_or_404(Cohort.objects.visible_to(request.user, role), pk=pk)
    if request.method == "POST":
        return Response({"job": preprocessing_job.preprocess_cohort(cohort, request.user).pk}, status.HTTP_202_ACCEPTED)
    visits = visits_to_tally(Scan.objects.visible_to(request.user).filter(cohort=cohort))
    counts = {state: sum(visit.outcome[0] == state for visit in visits) for state in Progress.values}
    failures = [
        {"case": visit.case_id, "timepoint": visit.timepoint, "reason": visit.outcome[1]}
        for visit in visits
        if visit.outcome[0] == Progress.FAILED
    ]
    return Response(counts | {"failures": failures})


urlpatterns = [
    path("cases/<int:pk>/visits/<int:timepoint>/", visit_detail, name="visit"),
    path("cases/<int:pk>/visits/<int:timepoint>/<slug:kind>.nii.gz", visit_volume, name="visit-volume"),
    path("scans/<int:pk>/head.nii.gz", scan_head, name="scan-head"),
    path("cohorts/<int:pk>/preprocessing/", cohort_preprocessing, name="cohort-preprocessing"),
]
