from typing import Any

from django import forms
from django.forms import BoundField

from cases.access import Visitor
from cases.models import Task
from frontend.forms.experiments import task_fields
from frontend.forms.settings_fields import field_for
from mri.status import sequences_in
from training.ages import age_column
from training.families import family_of
from training.grids.table_one import NETWORK, TableOne
from training.learning.methods import METHODS

NETWORK_SETTINGS = ("size", "epochs")


class TableOneForm(forms.Form):
    name = forms.CharField(max_length=200, required=False, help_text="Optional.")

    def __init__(self, task: Task, user: Visitor, data: Any = None) -> None:
        super().__init__(data)
        self.task, self.user = task, user
        self.fields |= task_fields(task.cohort, task, METHODS[NETWORK])
        self._add("logistic", "columns", "radiomics", "folds", "repeats", "seed")
        self._add(NETWORK, "sequences", "start_from", *NETWORK_SETTINGS)
        fields: Any = self.fields
        fields["age"] = forms.ChoiceField(
            label="Age column",
            choices=[("", "None"), *fields["columns"].choices],
            required=False,
            help_text="Age alone is the baseline to beat.",
        )
        fields["sequences"].choices = [(name, name) for name in sequences_in(task.cohort.scans.all())]
        fields["sequences"].help_text = "Each has a row of its own. A case that lacks one is left out of every row."
        fields["start_from"].label = "Also by transfer from"
        fields["start_from"].choices = [("", "No transfer"), *fields["start_from"].choices[1:]]
        for name in NETWORK_SETTINGS:
            fields[name].required, fields[name].widget.attrs["placeholder"] = False, "As in the preset"
        self.initial = {"task": task.pk, "folds": TableOne.folds, "repeats": TableOne.repeats, "seed": 0}
        if data is None:
            self.initial |= {"age": age_column(task), "preset": "quick" if task.cohort.synthetic else "paper"}

    def _add(self, method: str, *names: str) -> None:
        for name in names:
            choices = family_of(METHODS[method]).choices(name, self.task, self.user)
            self.fields[name] = field_for(name, METHODS[method].settings.model_fields[name], self.task.cohort, choices)

    def network(self) -> list[BoundField]:
        return [self[name] for name in ("start_from", "preset", *NETWORK_SETTINGS)]

    def asked(self) -> TableOne:
        given = {name: value for name, value in self.cleaned_data.items() if name != "task"}
        network = {name: value for name in NETWORK_SETTINGS if (value := given.pop(name)) is not None}
        settings = {"seed": given.pop("seed"), **(network if given["sequences"] else {})}
        return TableOne(self.task, settings=settings, **given)
