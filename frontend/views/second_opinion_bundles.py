"""Exporting a published model as a bundle, and importing one."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path

from cases.access import Role
from cases.downloads import download
from cases.models import Cohort
from frontend.views.common import find, refusal_as_message, refusal_on
from jobs.models import Job
from slides.uploads.transfer import uploads_of
from training.published import bundles_import
from training.published.bundles_export import encoder_of, export_bundle, file_name, weights_travel
from training.published.models import PublishedModel


class ImportForm(forms.Form):
    upload = forms.UUIDField(required=False, widget=forms.HiddenInput)
    path = forms.CharField(label="Or a file on the server", required=False, help_text="Inside the import folders.")
    name = forms.CharField(
        required=False, max_length=bundles_import.NAME_LENGTH, help_text="Leave it empty to keep its makers' name."
    )


def export(request: HttpRequest, pk: int) -> HttpResponseBase:
    model = find(request, PublishedModel, pk, Role.RESEARCHER)
    with refusal_as_message(request):
        if request.method == "POST":
            return download(request, model.cohort, file_name(model), export_bundle(model, request.user))
        encoder = encoder_of(model)
        context = {"cohort": model.cohort, "section": "models", "model": model, "encoder": encoder}
        context["weights_travel"] = encoder and weights_travel(encoder)
        return render(request, "second_opinion/bundle_export.html", context)
    return redirect("model", pk)


def import_(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk, Role.RESEARCHER)
    form = _form(request, cohort, request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusal_on(form):
            outcome = bundles_import.import_given(cohort, request.user, **form.cleaned_data)
            if isinstance(outcome, Job):
                return redirect("model-import-job", outcome.pk)
            messages.info(request, "The cohort has this bundle already. Nothing changed.")
            return redirect("model", outcome.pk)
    upload = form.has_error("name") and form.cleaned_data.get("upload")
    sent = uploads_of(request.user).filter(pk=upload).first() if upload else None
    context = {"cohort": cohort, "section": "models", "form": form, "sent": sent}
    return render(request, "second_opinion/bundle_import.html", context)


def progress(request: HttpRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.visible_to(request.user, Role.RESEARCHER), pk=pk, kind=bundles_import.KIND)
    if job.state == Job.State.DONE and job.result:
        return redirect("model", job.result["model"])
    context = {"cohort": job.cohort, "section": "models", "job": job, "form": _form(request, job.cohort)}
    return render(request, "second_opinion/bundle_import.html", context)


def _form(request: HttpRequest, cohort: Cohort, given: QueryDict | None = None) -> ImportForm:
    form = ImportForm(given)
    if not bundles_import.may_give_path(cohort, request.user):
        del form.fields["path"]
    return form


urlpatterns = [
    path("models/<int:pk>/export/", export, name="model-export"),
    path("cohorts/<int:pk>/second-opinion/import/", import_, name="model-import"),
    path("model-imports/<int:pk>/", progress, name="model-import-job"),
]
