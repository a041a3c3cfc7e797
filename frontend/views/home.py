from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from analytics.studies.reading import places_of
from cases.cohorts import create_cohort
from cases.listing import count_by
from cases.models import Case, Cohort, Membership, Site, Task
from frontend.forms.cohorts import CohortForm
from frontend.views.common import page_of, refusal_on, require_installation_admin, searched
from jobs.models import Job
from mri.models import Scan
from slides.models import Slide

CARDS_PER_PAGE = 24


def home(request: HttpRequest) -> HttpResponse:
    user = request.user
    cohorts = Cohort.objects.visible_to(user)
    if not cohorts.exists() and places_of(user).exists():
        return redirect("reading")
    page = page_of(request, searched(request, cohorts, "name", "description"), CARDS_PER_PAGE)
    counted: dict[str, QuerySet[Any]] = {
        "cases": Case.objects.visible_to(user),
        "slides": Slide.objects.visible_to(user),
        "ready": Slide.objects.visible_to(user).filter(state=Slide.State.READY),
        "scans": Scan.objects.visible_to(user),
        "ready_scans": Scan.objects.visible_to(user).filter(state=Scan.State.READY),
        "sites": Site.objects.all(),
        "tasks": Task.objects.all(),
        "jobs": Job.objects.visible_to(user).filter(state__in=Job.ACTIVE),
    }
    counts = {name: count_by(rows.filter(cohort__in=list(page)), "cohort") for name, rows in counted.items()}
    roles = dict(Membership.objects.filter(user=user.pk).values_list("cohort", "role"))
    cards = [
        {"cohort": cohort, "role": roles.get(cohort.pk), **{name: count[cohort.pk] for name, count in counts.items()}}
        for cohort in page
    ]
    context = {
        "section": "home",
        "page": page,
        "cards": cards,
        "cohort_count": cohorts.count(),
        "has_demo": cohorts.filter(synthetic=True).exists(),
        "admins": User.objects.filter(is_superuser=True, is_active=True).order_by("pk")[:5],
    }
    return render(request, "home.html", context)


def new_cohort(request: HttpRequest) -> HttpResponse:
    require_installation_admin(request)
    form = CohortForm(request.POST or None)
    form.fields["name"].widget.attrs["autofocus"] = True
    if form.is_valid():
        with refusal_on(form):
            return redirect("cohort", create_cohort(request.user, **form.cleaned_data).pk)
    return render(request, "cohorts/new.html", {"section": "home", "form": form})


urlpatterns = [path("", home, name="home"), path("cohorts/new/", new_cohort, name="cohort-new")]
