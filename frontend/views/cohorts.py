"""A cohort's overview."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import path
from django.utils import timezone

from cases.access import Role
from cases.downloads import download_table
from cases.listing import ClassBySite, class_by_site, count_by, narrow_cases
from cases.models import Case, Cohort, Task
from cases.spreadsheets import Cell
from frontend.views.common import find
from jobs.models import Job
from mri.models import Scan
from mri.status import incomplete_cases, sequences_in, usable
from slides.models import Slide
from training.models import Experiment

MOST_SITE_COLUMNS = 6
MOST_LISTED = 5

FAULTS = {
    Slide.State.UNREADABLE: "cannot be read",
    Slide.State.NEEDS_MPP: "without a scale",
    Slide.State.NO_TISSUE: "without tissue",
    Slide.State.MISSING: "without a file",
    Slide.State.PENDING: "not prepared yet",
}
SCAN_FAULTS = {
    Scan.State.UNREADABLE: "cannot be read",
    Scan.State.NEEDS_SEQUENCE: "without a sequence",
    Scan.State.NEEDS_VISIT: "without a visit",
    Scan.State.DUPLICATE: "with the same sequence and visit as another",
    Scan.State.PENDING: "not checked yet",
}


@dataclass(frozen=True)
class MatrixRow:
    name: str
    cells: list[dict[str, Any]]
    elsewhere: int
    total: int


def _matrix(counts: ClassBySite) -> dict[str, Any]:
    """Every class by the largest sites. A cell's shade is the class's share of the site."""
    shown = counts.sites[:MOST_SITE_COLUMNS]

    def row(name: str, per_site: Counter[int]) -> MatrixRow:
        cells = [
            {"site": site, "count": per_site[site.pk], "shade": -(-5 * per_site[site.pk] // counts.cases[site.pk])}
            for site in shown
        ]
        return MatrixRow(name, cells, per_site.total() - sum(per_site[site.pk] for site in shown), per_site.total())

    rows = [row(name, per_site) for name, per_site in counts.classes.items()]
    return {
        "sites": shown,
        "other_sites": len(counts.sites) - len(shown),
        "rows": rows,
        "largest": max((each.total for each in rows), default=0),
        "unlabelled": row("Unlabelled", counts.unlabelled),
        "all": row("All cases", counts.cases),
    }


def _scans(scans: QuerySet[Scan]) -> dict[str, Any]:
    states = count_by(scans, "state")
    return {
        "scan_count": states.total(),
        "scans_pending": states[Scan.State.PENDING],
        "scanned_cases": usable(scans).values("case").distinct().count(),
        "scan_faults": [(state, states[state], words) for state, words in SCAN_FAULTS.items() if states[state]],
        "incomplete": incomplete_cases(scans, sequences_in(scans)).count() if states[Scan.State.READY] else 0,
    }


def _tour(request: HttpRequest, cohort: Cohort) -> dict[str, Any] | None:
    """Of a demo cohort, once its first experiment has finished."""
    experiment = Experiment.objects.visible_to(request.user).filter(cohort=cohort, headline__isnull=False).last()
    # The second case is the first with a lesion worth seeing.
    cases = Case.objects.visible_to(request.user).filter(cohort=cohort)[1:2]
    if not (experiment and cases):
        return None
    published = experiment.published_models.filter(withdrawn_at=None).exists()
    study = cohort.studies.filter(closed_at__isnull=False).order_by("pk").first()
    return {"experiment": experiment, "case": cases[0], "published": published, "study": study}


def overview(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk)
    user = request.user
    cases = Case.objects.visible_to(user).filter(cohort=cohort)
    jobs = Job.objects.visible_to(user).filter(cohort=cohort)
    recent_jobs = jobs.filter(finished_at__gt=timezone.now() - timedelta(weeks=1))
    experiments = Experiment.objects.visible_to(user).filter(cohort=cohort)
    states = count_by(Slide.objects.visible_to(user).filter(cohort=cohort), "state")
    scans = _scans(Scan.objects.visible_to(user).filter(cohort=cohort))
    tasks = list(cohort.tasks.all())
    task = next((each for each in tasks if str(each.pk) == request.GET.get("task")), tasks[0] if tasks else None)
    context = {
        "cohort": cohort,
        "section": "cohort",
        "case_count": cases.count(),
        "site_count": cohort.sites.count(),
        "slide_count": states.total(),
        "ready_count": states[Slide.State.READY],
        "pending_count": states[Slide.State.PENDING],
        "missing_count": states[Slide.State.MISSING],
        "states": [(state, states[state]) for state in Slide.State if states[state]],
        "faults": [(state, states[state], words) for state, words in FAULTS.items() if states[state]],
        "no_slides": narrow_cases(cases, no_slides=True).count() if states or scans["scan_count"] else 0,
        "failed_jobs": recent_jobs.filter(state__in=(Job.State.FAILED, Job.State.CRASHED)).count(),
        "active_jobs": jobs.filter(state__in=Job.ACTIVE).order_by("-state", "pk")[:2],
        "tasks": tasks,
        "task": task,
        "matrix": _matrix(class_by_site(task, user)) if task else None,
        "experiments": experiments.select_related("job")[:MOST_LISTED],
        "experiment_count": experiments.count(),
    }
    if cohort.synthetic:
        context["tour"] = _tour(request, cohort)
        context["building_demo"] = not context["tour"] and jobs.filter(state__in=Job.ACTIVE).exists()
    return render(request, "cohorts/overview.html", context | scans)


def export_counts(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    task = find(request, Task, pk, Role.RESEARCHER)
    counts = class_by_site(task, request.user)
    columns = [*counts.classes.values(), counts.unlabelled, counts.cases]
    rows: list[list[Cell]] = [[site.name, *(column[site.pk] for column in columns)] for site in counts.sites]
    header = ["site", *counts.classes, "(unlabelled)", "(all cases)"]
    return download_table(request, task.cohort, f"{task} by site.csv", header, rows)


urlpatterns = [
    path("cohorts/<int:pk>/", overview, name="cohort"),
    path("tasks/<int:pk>/by-site.csv", export_counts, name="task-counts"),
]
