"""The second opinion's front page, publishing, and the model card."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_POST

from cases.access import Role
from cases.listing import SEARCH_LENGTH, matching
from cases.models import Cohort
from frontend.views.common import find, page_of, refusal_as_message, refusal_on, searched
from slides.models import Slide
from slides.tile_keys import has_picture, thumbnail_url
from training.models import Experiment
from training.published import card, publishing
from training.published.consulting import models_on_offer, why_unaskable
from training.published.models import CohortRun, Consultation, PublishedModel

SLIDES_OFFERED = 5
EXPERIMENTS_OFFERED = 5
OPINIONS_PER_PAGE = 10


class PublishForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What pathologists will know it by.")
    intended_use = forms.CharField(
        max_length=2000,
        widget=forms.Textarea({"rows": 5}),
        help_text="Which specimens and which question it is for, and what it must not be used for.",
    )


def start(request: HttpRequest, pk: int) -> HttpResponse:
    cohort, user = find(request, Cohort, pk), request.user
    # The demo's model must never be what a real slide is judged by.
    models = models_on_offer(user) if cohort.synthetic else models_on_offer(user).filter(cohort__synthetic=False)
    offered = sorted(models.select_related("cohort"), key=lambda model: model.cohort_id != pk)
    chosen = [model for model in offered if str(model.pk) == request.GET.get("model")]
    model = next(iter(chosen + offered), None)
    newest = Slide.objects.visible_to(user).filter(cohort=cohort).order_by("-pk")
    newest = newest.select_related("case").prefetch_related("case__labels")
    typed = request.GET.get("slide", "").replace("\0", "").strip()[:SEARCH_LENGTH]
    slides = matching(newest, typed, ("name", "case__name")) if typed else newest.exclude(state=Slide.State.MISSING)
    asked = Consultation.objects.visible_to(user).filter(cohort=cohort, run=None)
    asked = asked.select_related("case", "model", "job").prefetch_related("diagnoses")
    finished = Experiment.objects.visible_to(user, Role.RESEARCHER).filter(cohort=cohort, headline__isnull=False)
    runs = CohortRun.objects.visible_to(user).filter(cohort=cohort)
    context = {
        "cohort": cohort,
        "section": "models",
        "offered": offered,
        "model": model,
        "slides": _offers(model, list(slides[:SLIDES_OFFERED])) if model else [],
        "slide_count": slides.count(),
        "page": page_of(request, searched(request, asked, "case__name", "model__name"), OPINIONS_PER_PAGE),
        "models": PublishedModel.objects.visible_to(user).filter(cohort=cohort),
        "experiments": finished.filter(published_models=None, method__in=publishing.publishable_methods())[
            :EXPERIMENTS_OFFERED
        ],
        "runs": runs.select_related("model", "job").defer("predictions", "left_out"),
    }
    return render(request, "second_opinion/start.html", context)


def _offers(model: PublishedModel, slides: list[Slide]) -> list[dict[str, Any]]:
    learnt = set(model.seen.filter(case__in=[slide.case_id for slide in slides]).values_list("case", flat=True))
    return [
        {
            "slide": slide,
            "thumbnail": has_picture(slide) and thumbnail_url(slide),
            "obstacle": why_unaskable(model, slide),
            "learnt": slide.case_id in learnt,
        }
        for slide in slides
    ]


def publish(request: HttpRequest, pk: int) -> HttpResponse:
    experiment = find(request, Experiment, pk, Role.RESEARCHER)
    if experiment.finished and (reason := experiment.family.why_unpublishable(experiment)):
        messages.error(request, reason)
        return redirect("experiment", pk)
    form = PublishForm(request.POST if request.method == "POST" else None, initial={"name": experiment.name[:100]})
    if form.is_valid():
        with refusal_on(form):
            model = publishing.publish(experiment, user=request.user, **form.cleaned_data)
            messages.success(request, f"Published {model}. Members of this cohort can now ask it about slides.")
            return redirect("model", model.pk)
    context = {
        "cohort": experiment.cohort,
        "section": "models",
        "form": form,
        "heading": "Publish a model",
        "lead": f"The folds of {experiment.name} will answer together. Its record fills the rest of the model card.",
        "action": "Publish",
    }
    return render(request, "second_opinion/form.html", context)


def model_card(request: HttpRequest, pk: int) -> HttpResponse:
    model = find(request, PublishedModel, pk)
    tests = model.runs.visible_to(request.user).filter(predictions__isnull=False).exclude(task_name="")
    context = {
        "cohort": model.cohort,
        "section": "models",
        "model": model,
        "built_of": card.facts(model),
        "limits": card.limits(model),
        "rules": card.rules(model),
        "runs": tests.select_related("cohort").defer("predictions", "left_out"),
        "printed": True,
        **card.exhibits(model),
    }
    return render(request, "second_opinion/card.html", context)


@require_POST
def withdraw(request: HttpRequest, pk: int) -> HttpResponse:
    publishing.withdraw(find(request, PublishedModel, pk, Role.RESEARCHER), request.user)
    return redirect("model", pk)


@require_POST
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    model = find(request, PublishedModel, pk, Role.RESEARCHER)
    with refusal_as_message(request):
        publishing.delete_model(model, request.user)
        return redirect("models", model.cohort_id)
    return redirect("model", pk)


urlpatterns = [
    path("cohorts/<int:pk>/second-opinion/", start, name="models"),
    path("experiments/<int:pk>/publish/", publish, name="model-publish"),
    path("models/<int:pk>/", model_card, name="model"),
    path("models/<int:pk>/withdraw/", withdraw, name="model-withdraw"),
    path("models/<int:pk>/delete/", delete, name="model-delete"),
]
