"""A published model on a whole cohort: starting it, and its results."""

from dataclasses import replace
from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path, reverse
from django.views.decorators.http import require_POST

from analytics import tables
from analytics.exhibits import NUMBER, TEXT, Shown, Table, decimal
from analytics.stats.ratings import ratings_to_rows
from cases.access import Role
from cases.downloads import download_table
from cases.models import Cohort, Task
from frontend.views import results
from frontend.views.common import find, refusal_as_message, refusal_on
from frontend.views.exhibits import Tab, tabbed_page
from training import findings
from training.published import card, external
from training.published.consulting import models_on_offer
from training.published.models import CohortRun, PublishedModel
from training.site_audit import alarm

SITE_ADVICE = (
    "A model that reacts to a hospital's stain can score well or badly here, so read the figures within sites."
)


class RunForm(forms.Form):
    task = forms.ModelChoiceField(Task.objects.none(), required=False, empty_label="None: predictions only")
    other_patients = forms.BooleanField(
        label="These are other patients, whatever their ids",
        required=False,
        help_text="Keeps cases that share an id and site with a training case. One that shares a slide is left out.",
    )

    def __init__(self, data: Any, model: PublishedModel, cohort: Cohort) -> None:
        matches = [task.pk for task in cohort.tasks.all() if not external.why_no_match(model, task)]
        super().__init__(data, initial={"task": next(iter(matches), None)})
        field: Any = self.fields["task"]
        field.queryset, field.label = cohort.tasks.filter(pk__in=matches), "Labels to test against"
        field.help_text = f"Only tasks with the model's classes are offered: {', '.join(model.predicts.classes)}."


def new_run(request: HttpRequest, pk: int) -> HttpResponse:
    cohort, asked = find(request, Cohort, pk, Role.RESEARCHER), request.GET.get("model", "")
    model = get_object_or_404(models_on_offer(request.user), pk=asked[:18] if asked.isdecimal() else 0)
    form = RunForm(request.POST if request.method == "POST" else None, model, cohort)
    if form.is_valid():
        with refusal_on(form):
            return redirect("model-run", external.start_run(model, cohort, user=request.user, **form.cleaned_data).pk)
    context = {
        "cohort": cohort,
        "section": "models",
        "form": form,
        "heading": "Run a model on the whole cohort",
        "lead": f"{model} keeps its published thresholds. Cases that it learnt from are left out and listed.",
        "action": "Run",
    }
    return render(request, "second_opinion/form.html", context)


def run_page(request: HttpRequest, pk: int) -> HttpResponseBase:
    run = find(request, CohortRun, pk, defer=external.BULKY)
    outcome = external.Outcome(run)
    context = {"cohort": run.cohort, "section": "models", "run": run}
    if not outcome.finished:
        return render(request, "second_opinion/run.html", context)
    counts = context["counts"] = outcome.counts
    if counts["predictions"] and request.GET.get("download") == "ratings.csv":
        rows = ratings_to_rows(outcome.ratings, run.model.predicts.classes)
        return download_table(request, run.cohort, f"run-{pk}-ratings.csv", list(rows[0]), (r.values() for r in rows))
    if outcome.site_audit and (warning := alarm(outcome.site_audit["site_alone"], SITE_ADVICE)):
        context["warnings"] = [warning]
    tabs: dict[str, Any] = {}
    if outcome.scored:
        tabs = {
            "overview": ("Overview", partial(_overview, outcome)),
            **({"audit": ("Site audit", partial(_audit, outcome))} if outcome.site_audit else {}),
            "confusion": ("Confusion", results.confusion),
            "statistics": ("Statistics", results.statistics),
            "calibration": ("Calibration", results.calibration),
        }
    if counts["predictions"]:
        tabs["cases"] = ("Cases", partial(_cases, outcome))
    tabs["left-out"] = (f"Left out ({counts['left_out']:,})", partial(_left_out, outcome))
    # Without labels, the model's own evaluation lends the page its classes.
    tab = Tab.of(request, outcome.panel.evaluation if outcome.scored else card.evaluation_of(run.model))
    return tabbed_page(tab, tabs, "second_opinion/run.html", context, run.cohort, f"run-{pk}")


def _overview(outcome: external.Outcome, tab: Tab) -> None:
    results.overview(tab)
    for index, point in enumerate(outcome.operating_points):
        caption = (
            f"Positive class: {point['positive']}, from a probability of {decimal(point['threshold'])}. That was "
            f"fixed at publishing, for {point['target_sensitivity']:.0%} sensitivity on validation cases."
        )
        title = f"Detecting {point['positive']} at the published threshold"
        tab.stack(replace(tables.operating_point(point)[0], key=f"threshold-{index}", title=title, caption=caption))


def _audit(outcome: external.Outcome, tab: Tab) -> None:
    results.site_audit({**outcome.panel.evaluation, "site_audit": outcome.site_audit}, tab)


def _cases(outcome: external.Outcome, tab: Tab) -> None:
    run = outcome.run
    per_slide, labelled, classes = run.model.unit == "slide", bool(run.task_name), run.model.predicts.classes
    flags = {"uncertain": "Uncertain", "unlike_training": "Unlike the training slides", "flag": "Flagged"}
    flag = tab.select("outcome", "Show", [("", "All"), *flags.items(), *[("wrong", "Wrong")] * labelled])

    def marked(row: external.Row) -> external.Row:
        return {"flag": "", **row, "wrong": row["truth"] != row["predicted"]}

    rows = [row for row in outcome.predictions if not flag or marked(row)[flag]]
    shown = map(marked, tab.paged(tab.searched(rows, lambda row: f"{row['case_id']}\n{row['slide_id']}")))
    columns = [*tables.case_columns(per_slide), *[("Truth", TEXT)] * labelled, ("Predicted", TEXT), ("Caution", TEXT)]
    body = [
        [
            Shown(row["case_id"], url=reverse("second-opinion", args=[row["consultation"]])),
            *[row["slide_id"]] * per_slide,
            row["site"],
            *[row["truth"]] * labelled,
            Shown(row["predicted"], state=("bad" if row["wrong"] else "good") if labelled else ""),
            Shown(cautions, state="warning") if (cautions := ", ".join(flags[k] for k in flags if row[k])) else "",
            *(row["probabilities"][name] for name in classes),
        ]
        for row in shown
    ]
    columns += [(f"p({name})", NUMBER) for name in classes]
    tab.stack(Table("predictions", "Predictions", "The mean of the model's folds.", columns, body))


def _left_out(outcome: external.Outcome, tab: Tab) -> None:
    if outcome.left_out:
        found = tab.searched(outcome.left_out, lambda row: f"{row['case_id']}\n{row['slide_id']}\n{row['reason']}")
        tab.stack(findings.left_out_table(tab.paged(found)))
    else:
        tab.context["closing"] = "No case or slide was left out."


@require_POST
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    run = find(request, CohortRun, pk, Role.RESEARCHER)
    with refusal_as_message(request):
        external.delete_run(run, request.user)
    return redirect("models", run.cohort_id)


urlpatterns = [
    path("cohorts/<int:pk>/second-opinion/run/", new_run, name="model-run-new"),
    path("model-runs/<int:pk>/", run_page, name="model-run"),
    path("model-runs/<int:pk>/delete/", delete, name="model-run-delete"),
]
