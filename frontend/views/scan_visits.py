"""Setting the visit of many scans at once."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import path, reverse
from django.views.decorators.http import require_POST

from cases.access import Role
from cases.models import Cohort
from frontend.views.common import find, refusal_as_message, valid
from mri.corrections import move_to_visit, scans_named
from mri.models import Scan, visit_name


class VisitForm(forms.Form):
    timepoint = forms.IntegerField(label="Visit")
    words = forms.CharField(required=False)


@require_POST
def set_visits(request: HttpRequest, pk: int) -> HttpResponse:
    cohort = find(request, Cohort, pk, Role.RESEARCHER)
    scans = Scan.objects.visible_to(request.user, Role.RESEARCHER).filter(cohort=cohort)
    with refusal_as_message(request):
        given = valid(VisitForm(request.POST))
        ticked = [int(each) for each in request.POST.getlist("scans") if each.isdecimal() and len(each) < 19]
        chosen = scans_named(scans, given["words"]) if given["words"] else scans.filter(pk__in=ticked)
        count = move_to_visit(chosen, given["timepoint"], request.user)
        messages.success(
            request, f"Moved {count:,} scan{pluralize(count)} to {visit_name(given['timepoint']).lower()}."
        )
    return redirect(reverse("scans", args=[pk], query=request.GET))


urlpatterns = [path("cohorts/<int:pk>/scans/visits/", set_visits, name="scans-visits")]
