"""Pages that say what a deletion takes with it, and then do it."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse

from cases import deletion
from cases.access import Role
from cases.models import Case, Cohort, Task
from frontend.forms.cohorts import ConfirmNameForm
from frontend.views.common import find, refusal_as_message, refusal_on


def delete_cohort(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk, Role.ADMIN)
    consequence = (
        "Running jobs are cancelled. Slide and scan files imported from a server folder are not touched. "
        "Cached masks and features stay until the next clean-up."
    )
    back = reverse("cohort-settings", args=[pk])
    return _confirm(request, cohort, cohort, "cohort-settings", consequence, back=back, then=reverse("home"))


def delete_case(request: HttpRequest, pk: int) -> HttpResponse:
    case = find(request, Case, pk, Role.ADMIN)
    consequence = (
        "Uploaded and cached copies of its images go too, but files imported from a server folder are not touched. "
        "Experiments and import reports keep what they say of it."
    )
    back, then = reverse("case-edit", args=[pk]), reverse("cases", args=[case.cohort_id])
    return _confirm(request, case, case.cohort, "cases", consequence, back=back, then=then)


def delete_task(request: HttpRequest, pk: int) -> HttpResponse:
    task = find(request, Task, pk, Role.RESEARCHER)
    consequence = "Experiments keep their own copy of the labels, and their results."
    back, then = reverse("task", args=[pk]), reverse("tasks", args=[task.cohort_id])
    return _confirm(request, task, task.cohort, "tasks", consequence, back=back, then=then)


def _confirm(
    request: HttpRequest, row: deletion.Deletable, cohort: Cohort, section: str, consequence: str, back: str, then: str
) -> HttpResponse:
    data = request.POST if request.method == "POST" else None
    form = ConfirmNameForm(data, cohort) if row == cohort else forms.Form(data)
    if form.is_valid():
        with refusal_on(form):
            deletion.delete(row, request.user)
            messages.success(request, f"Deleted {row}.")
            return redirect(then)
    with refusal_as_message(request):
        context = {
            "cohort": cohort,
            "section": section,
            "row": row,
            "noun": row._meta.verbose_name,
            "loss": deletion.loss_from(row, request.user),
            "consequence": consequence,
            "form": form,
            "back": back,
        }
        return render(request, "delete.html", context)
    return redirect(back)


urlpatterns = [
    path("cohorts/<int:pk>/delete/", delete_cohort, name="cohort-delete"),
    path("cases/<int:pk>/delete/", delete_case, name="case-delete"),
    path("tasks/<int:pk>/delete/", delete_task, name="task-delete"),
]
