"""Methods that learn from clinical columns and radiomics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from django.template.defaultfilters import pluralize

from analytics.exhibits import Exhibit
from analytics.stats.ratings import Rating
from analytics.targets import Target
from cases.access import Visitor, blinded_cases
from cases.classes import is_missing
from cases.models import Cohort, Task
from training import findings
from training.ages import age_choices, with_age_checked
from training.families.family import Admission, Family
from training.families.table import wording
from training.families.table.columns import is_source
from training.families.table.enrolling import computable, take_inputs
from training.families.table.exhibits import inputs_table
from training.families.table.suspicion import suspicions
from training.learning.tabular.settings import COMPUTED
from training.models import Enrolment, Experiment
from training.planning import Plan
from training.selection import Inclusion, enrol_cases
from training.split_columns import columns_of

FEATURES_IN_REPORT = 30


class TableFamily(Family):
    learner = "training.families.table.learner.TableLearner"
    noun = "case"

    @property
    def unused_settings(self) -> set[str]:
        return super().unused_settings | {"tune_epochs"}

    def suits(self, cohort: Cohort) -> bool:
        """Images come first, where there are any."""
        return not cohort.slides.exists() and not cohort.scans.exists()

    def choices(self, setting: str, task: Task, user: Visitor | None) -> Mapping[str, str] | None:
        if setting == "age_column":
            return age_choices(task, user)
        if setting not in ("columns", "radiomics"):
            return None
        if user and blinded_cases(user).filter(cohort=task.cohort).exists():
            return {}
        return _column_choices(task) if setting == "columns" else _radiomics_choices(task.cohort)

    def admit(self, task: Task, target: Target, inclusion: Inclusion, settings: Any, user: Visitor | None) -> Admission:
        enrolments = list(enrol_cases(task, target, inclusion))
        return Admission(with_age_checked(task, take_inputs(task, settings, enrolments)), enrolments)

    def warnings(self, plan: Plan) -> Iterable[str]:
        return suspicions(plan)

    def name_parts(self, plan: Plan) -> list[str]:
        lists = {"columns": plan.settings.columns, "sets of radiomics": plan.settings.radiomics}
        return [
            " + ".join(names) if len(names) < 3 else f"{len(names)} {noun}" for noun, names in lists.items() if names
        ]

    def metrics(self, experiment: Experiment, ratings: Sequence[Rating]) -> dict[str, Any]:
        from training.families.table.reliance import reliance_of  # scikit-learn is slow to import

        return {"table_inputs": reliance_of(experiment)}

    def embedding(self, experiment: Experiment, bag: Sequence[Enrolment]) -> np.ndarray | None:
        from training.families.table.reliance import standardised

        values = standardised(experiment, experiment.inputs_key)[1][bag[0].case_name]
        return values if len(values) else None

    def report_sections(self, experiment: Experiment) -> Mapping[str, Sequence[Exhibit]]:
        table = inputs_table(findings.metrics(experiment)["table_inputs"])
        cut = f" These are the {FEATURES_IN_REPORT} most used." * (len(table.rows) > FEATURES_IN_REPORT)
        return {"Inputs": [replace(table, rows=table.rows[:FEATURES_IN_REPORT], caption=table.caption + cut)]}

    def model_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.model_sentences(experiment)

    def training_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.training_sentences(experiment)


def _column_choices(task: Task) -> dict[str, str]:
    columns, titles = columns_of(task.cohort), {}
    for column in sorted(columns, key=str.casefold):
        count = sum(not is_missing(cell) for cell in columns[column].values())
        if count and not is_source(column, task):
            titles[column] = f"{column} ({count:,} case{pluralize(count)})"
    return titles


def _radiomics_choices(cohort: Cohort) -> dict[str, str]:
    counts = {table.name: len(table.features) for table in cohort.radiomics_tables.all()}
    imported = {name: f"{name} ({count:,} feature{pluralize(count)})" for name, count in counts.items()}
    return imported | {name: f"Computed from {name.removeprefix(COMPUTED)}" for name in computable(cohort)}


FAMILY = TableFamily()
