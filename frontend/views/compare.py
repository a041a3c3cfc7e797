"""Compare experiments."""

from functools import partial

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import path

from analytics.targets import Target
from cases.errors import Refused
from cases.models import Cohort
from frontend.views.common import find
from frontend.views.comparison import Links, comparison_page
from training import findings
from training.comparing import compare, have_same_folds, title_of
from training.models import Experiment


def compare_experiments(request: HttpRequest, pk: int) -> HttpResponseBase:
    cohort, asked = find(request, Cohort, pk), request.GET.getlist("experiment")
    visible = Experiment.objects.visible_to(request.user).filter(cohort=cohort).order_by("pk")
    finished = [experiment for experiment in visible if experiment.finished]
    chosen = [experiment for experiment in finished if str(experiment.pk) in asked]
    context: dict[str, object] = {"section": "experiments", "chosen": chosen, "refusal": ""}
    if len(set(asked)) > len(chosen):
        context["refusal"] = "Not all of those are finished experiments of this cohort. Choose again."
    elif len(chosen) > 1 and "choose" not in request.GET:
        try:
            panel = compare(chosen)
            facts = {"target": Target(**chosen[0].target), "same_folds": have_same_folds(chosen)}
            links = _links(request, chosen)
            template, context = "results/compare.html", context | facts
            return comparison_page(request, panel, template, context, cohort=cohort, filename="comparison", links=links)
        except Refused as refusal:
            context["refusal"] = str(refusal)
    rows = [(experiment, Target(**experiment.target)) for experiment in reversed(finished)]
    return render(request, "results/choose.html", {**context, "cohort": cohort, "rows": rows})


def _links(request: HttpRequest, chosen: list[Experiment]) -> Links:
    """Cases open with the overlay of whichever experiment is "first" in their list."""
    first = next((each for each in chosen if title_of(each) == request.GET.get("first")), chosen[0])
    return partial(findings.viewer_links, first)


urlpatterns = [path("cohorts/<int:pk>/compare/", compare_experiments, name="compare")]
