"""A cohort's scans: what each is taken for, and corrections."""

from collections import defaultdict

from django import forms
from django.contrib import messages
from django.db.models import Exists, OuterRef, Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse
from django.views.decorators.http import require_POST

from cases.access import Role
from cases.models import Case, Cohort
from frontend.views.common import find, page_of, refusal_as_message, searched, valid
from jobs.models import Job
from mri import status
from mri.corrections import correct, delete_scan, discard_stopped_uploads, doubted_words
from mri.models import MAX_TIMEPOINT, Scan, visit_name
from mri.preprocessing_job import WHOLE_COHORT, preprocess_cohort
from mri.visits import CaseVisit, Progress, visits_of, visits_to_tally

CASES_PER_PAGE = 20
# The tally of preprocessing looks for every visit's files, so the page of a larger cohort asks for it afterwards.
MOST_SCANS_TALLIED_AT_ONCE = 200
INCOMPLETE, FAILED = "incomplete", "failed"


class CorrectionForm(forms.Form):
    kind = forms.ChoiceField(label="Sequence", choices=Scan.Kind.choices, required=False)
    timepoint = forms.IntegerField(required=False)


def scan_list(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk)
    discard_stopped_uploads()
    scans = Scan.objects.visible_to(request.user).filter(cohort=cohort)
    state, expected, states = request.GET.get("state"), status.sequences_in(scans), status.state_counts(scans)
    incomplete = status.incomplete_cases(scans, expected)
    wanted = searched(request, scans.filter(state=state) if state in Scan.State.values else scans, "name", "case__name")
    cases = (incomplete if state == INCOMPLETE else Case.objects.all()).filter(pk__in=wanted.values("case"))
    tallied = state == FAILED or "tally" in request.GET or sum(states.values()) <= MOST_SCANS_TALLIED_AT_ONCE
    visits = visits_to_tally(scans) if tallied else []
    failed = [visit.case_id for visit in visits if visit.outcome[0] == Progress.FAILED]
    cases = cases.filter(pk__in=failed) if state == FAILED else cases
    faulty = Exists(Scan.objects.filter(case=OuterRef("pk")).exclude(state=Scan.State.READY))
    own = Prefetch("scans", status.with_twins(Scan.objects.order_by("timepoint", "name"), scans))
    cases = cases.select_related("site").defer("columns").order_by(faulty.desc(), "name").prefetch_related(own)
    page = page_of(request, cases, CASES_PER_PAGE)
    by_case = defaultdict[int, list[CaseVisit]](list)
    for visit in visits_of(Scan.objects.filter(case__in=list(page))):
        by_case[visit.case_id].append(visit)
    latest = max((scan.timepoint for case in page for scan in case.scans.all()), default=0)
    jobs = Job.objects.visible_to(request.user).filter(cohort=cohort)
    preprocessing = jobs.filter(kind=WHOLE_COHORT).first()
    ready = sum(visit.outcome[0] == Progress.READY for visit in visits)
    unfinished = preprocessing and (preprocessing.active or (preprocessing.error and ready < len(visits)))
    context = {
        "cohort": cohort,
        "section": "scans",
        "page": page,
        "cases": [(case, status.what_is_missing(case.scans.all(), expected), by_case[case.pk]) for case in page],
        "states": [(Scan.State(name), count) for name, count in states.items()],
        "incomplete": incomplete.count(),
        "doubted": doubted_words(scans),
        "kinds": Scan.Kind.choices,
        "visits": [visit_name(timepoint) for timepoint in range(min(latest + 2, MAX_TIMEPOINT) + 1)],
        "job": jobs.filter(kind="import-scans", state__in=Job.ACTIVE).order_by("pk").first(),
        "preprocessing": {
            "job": unfinished and preprocessing,
            "tallied": tallied,
            "ready": ready,
            "failed": len(failed),
            "of": len(visits),
        },
    }
    return render(request, "scan_list/list.html", context)


@require_POST
def preprocess(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk, Role.RESEARCHER)
    with refusal_as_message(request):
        preprocess_cohort(cohort, request.user)
    return redirect("scans", pk)


def upload(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk, Role.ADMIN)
    discard_stopped_uploads()
    return render(request, "scan_list/upload.html", {"cohort": cohort, "section": "scans"})


@require_POST
def correct_scan(request: HttpRequest, pk: int) -> HttpResponse:
    scan = find(request, Scan, pk, Role.RESEARCHER)
    with refusal_as_message(request):
        correct(scan, request.user, **valid(CorrectionForm(request.POST)))
        messages.success(request, f"{scan} of {scan.case} is now {scan.place}.")
    return redirect(reverse("scans", args=[scan.cohort_id], query=request.GET, fragment=f"case-{scan.case_id}"))


def delete(request: HttpRequest, pk: int) -> HttpResponse:
    scan = find(request, Scan, pk, Role.ADMIN)
    back = reverse("scans", args=[scan.cohort_id], query=request.GET)
    if request.method == "POST":
        delete_scan(scan, request.user)
        messages.success(request, f"Deleted {scan}.")
        return redirect(back)
    context = {"cohort": scan.cohort, "section": "scans", "scan": scan, "back": back}
    return render(request, "scan_list/delete.html", context | {"kept": scan.kept_folder.exists()})


urlpatterns = [
    path("cohorts/<int:pk>/scans/", scan_list, name="scans"),
    path("cohorts/<int:pk>/scans/upload/", upload, name="scans-upload"),
    path("cohorts/<int:pk>/scans/preprocess/", preprocess, name="scans-preprocess"),
    path("scans/<int:pk>/correct/", correct_scan, name="scan-correct"),
    path("scans/<int:pk>/delete/", delete, name="scan-delete"),
]
