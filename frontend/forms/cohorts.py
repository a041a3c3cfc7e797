from typing import Any

from django import forms

from cases.cohorts import confirm_name
from cases.errors import Refused
from cases.listing import SEARCH_LENGTH
from cases.models import ID_LENGTH, Cohort


class CohortForm(forms.Form):
    name = forms.CharField(max_length=Cohort._meta.get_field("name").max_length)
    description = forms.CharField(
        label="Description (optional)",
        max_length=Cohort._meta.get_field("description").max_length,
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="What the cases have in common, and what they are for.",
    )


class NameForm(forms.Form):
    name = forms.CharField(max_length=ID_LENGTH)


class LabelForm(forms.Form):
    task = forms.IntegerField()
    slide_name = forms.CharField(max_length=ID_LENGTH, required=False, strip=False)
    value = forms.CharField(max_length=ID_LENGTH, required=False)


class ConfirmNameForm(forms.Form):
    confirm = forms.CharField(widget=forms.TextInput({"autocomplete": "off"}))

    def __init__(self, data: Any, cohort: Cohort) -> None:
        super().__init__(data)
        self.cohort = cohort
        self.fields["confirm"].label = f"To confirm, type “{cohort}”"

    def clean_confirm(self) -> None:
        try:
            confirm_name(self.cohort, self.cleaned_data["confirm"])
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from refusal


class CaseFilterForm(forms.Form):
    """Its fields are the arguments of `narrow_cases`."""

    search = forms.CharField(required=False, max_length=SEARCH_LENGTH)
    site: forms.Field = forms.ModelChoiceField(
        None, required=False, empty_label="All sites", widget=forms.Select({"aria-label": "Site"})
    )
    task: forms.Field = forms.ModelChoiceField(
        None, required=False, empty_label="Any task", widget=forms.Select({"aria-label": "Task"})
    )
    label = forms.CharField(required=False, max_length=ID_LENGTH)
    unlabelled = forms.BooleanField(required=False)
    no_slides = forms.BooleanField(required=False)

    def __init__(self, data: Any, cohort: Cohort) -> None:
        super().__init__(data)
        self.fields["site"].queryset = cohort.sites.all()  # type: ignore[attr-defined]
        self.fields["task"].queryset = cohort.tasks.all()  # type: ignore[attr-defined]

    def clean(self) -> None:
        # Choosing another task submits the last one's class with it.
        task = self.cleaned_data.get("task")
        if not task or self.cleaned_data.get("label") not in task.classes:
            self.cleaned_data["label"] = ""
