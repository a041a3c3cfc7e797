"""A published model on a whole cohort: who takes part, and the results."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from django.db import transaction
from django.db.models import TextField
from django.db.models.functions import Cast

from analytics.evaluating import DeferredPanel, Panel
from analytics.stats.operating_point import at_thresholds
from analytics.stats.ratings import Rating, name_key
from analytics.stats.scheme import regroup
from cases import audit
from cases.access import Visitor, blinded_cases
from cases.derived import derived
from cases.errors import Refused
from cases.models import Case, Cohort, Task
from jobs.models import Job
from jobs.operations import enqueue
from slides.models import Slide
from training.published.admission import BY_NAME_ALONE, Memory, sort_out
from training.published.consulting import inputs_key
from training.published.models import CohortRun, Consultation, PublishedModel
from training.published.publishing import refuse_withdrawn
from training.selection import labels_of

Row = dict[str, Any]
BULKY = ("predictions", "left_out", "site_audit")
NAMESAKE = "Taken for a training case that has the same id and site, though their slides differ."


@dataclass(frozen=True)
class Subject:
    """What gets one prediction."""

    case: Case
    slides: list[Slide]
    truth: str | None
    unfit: dict[Slide, str]
    inputs_key: str


def class_map(model: PublishedModel, task: Task) -> dict[str, str]:
    """From the task's classes to the model's, whatever their letter case."""
    target = model.predicts
    known = {name_key(name): name for name in target.classes}
    known |= {name_key(label): name for label, name in target.class_of.items()}
    return {label: known[name_key(label)] for label in task.classes if name_key(label) in known}


def why_no_match(model: PublishedModel, task: Task) -> str:
    shared = class_map(model, task)
    if not shared or (len(set(shared.values())) < 2 and len(shared) < len(task.classes)):
        return f"The classes of {task} do not match the model's: {', '.join(model.predicts.classes)}."
    if task.level == Task.Level.SLIDE and model.unit == "case":
        return f"{task} is labelled per slide, but the model judges whole cases."
    return ""


@transaction.atomic
def start_run(
    model: PublishedModel, cohort: Cohort, task: Task | None, user: Visitor | None, other_patients: bool = False
) -> CohortRun:
    """`other_patients` keeps the cases that share only their id and site with a training case."""
    refuse_withdrawn(model)
    if user and blinded_cases(user).filter(cohort=cohort).exists():
        raise Refused("You are a reader in an open study of this cohort. Run the model when the study has ended.")
    if task and (reason := "It is another cohort's." if task.cohort_id != cohort.pk else why_no_match(model, task)):
        raise Refused(reason, "task")
    if not cohort.slides.exists():
        raise Refused(f"{cohort} has no slides. Import them first.", "cohort")
    same = cohort.model_runs.filter(model=model, task=task, job__params__other_patients=other_patients)
    if running := same.filter(job__state__in=Job.ACTIVE).first():
        return running
    job = enqueue("model-on-cohort", f"{model} on {cohort}", cohort, user, other_patients=other_patients)
    claim = ", said to hold other patients than its training cases" * other_patients
    audit.record(user, "launched", f"model {model} on the whole cohort{claim}", cohort)
    return CohortRun.objects.create(cohort=cohort, model=model, task=task, task_name=task.name if task else "", job=job)


@transaction.atomic
def delete_run(run: CohortRun, user: Visitor | None) -> None:
    """Opinions that a pathologist has added a diagnosis to stay."""
    if run.job.active:
        raise Refused("Cancel the run before deleting it.")
    audit.record(user, "deleted", f"run of model {run.model}", run.cohort)
    run.consultations.filter(diagnoses=None).delete()
    run.delete()


def enrol(run: CohortRun, memory: Memory) -> tuple[list[Subject], list[Row]]:
    """Who is judged, and who is left out."""
    model, task = run.model, run.task
    if run.task_name and task is None:
        raise Refused(f"The task {run.task_name} has been deleted.")
    labels, classes = (labels_of(task), class_map(model, task)) if task else ({}, {})
    slides_of = defaultdict(list)
    for slide in run.cohort.slides.all():
        slides_of[slide.case_id].append(slide)
    subjects, left_out = [], []
    first_with: dict[str, Case] = {}

    def against(case: Case, bag: list[Slide], label: str) -> str:
        if task and label not in classes:
            return f"The model does not know its class ({label})." if label else f"No label for {task}."
        if twin := next((first_with[s.digest] for s in bag if first_with.get(s.digest, case) != case), None):
            return f"It shares a slide with case {twin}."
        return ""

    for case in run.cohort.cases.select_related("site").defer("columns"):
        slides = slides_of[case.pk]
        if how := memory.recognise([slide.digest for slide in slides], case).how:
            reason = NAMESAKE if how == BY_NAME_ALONE else f"A training case, recognised by {how}."
            left_out += [omission(case, slide, reason) for slide in slides] or [omission(case, None, reason)]
            continue
        fit, unfit = sort_out(model, slides)
        left_out += [omission(case, slide, reason) for slide, reason in unfit.items()]
        if not slides:
            left_out.append(omission(case, None, "The case has no slide."))
        for bag in filter(None, [fit] if model.unit == "case" else [[slide] for slide in fit]):
            label = labels.get((case.pk, bag[0].name if task and task.level == Task.Level.SLIDE else ""), "")
            if reason := against(case, bag, label):
                left_out += [omission(case, slide, reason) for slide in bag]
            else:
                first_with |= dict.fromkeys((slide.digest for slide in bag), case)
                beside = unfit if model.unit == "case" else {}
                subjects.append(Subject(case, bag, classes.get(label), beside, inputs_key(slides)))
    return subjects, left_out


def omission(case: Case, slide: Slide | None, reason: str) -> Row:
    return {"case_id": case.name, "slide_id": slide.name if slide else "", "site": case.site.name, "reason": reason}


def marking_whole_cases(left_out: list[Row], predictions: list[Row]) -> list[Row]:
    judged = {row["case_id"] for row in predictions}
    return [{**row, "whole_case": row["case_id"] not in judged} for row in left_out]


def prediction(subject: Subject, consultation: Consultation) -> Row:
    result: Any = consultation.result
    return {
        "case_id": subject.case.name,
        "slide_id": consultation.slide.name if consultation.model.unit == "slide" else "",
        "site": subject.case.site.name,
        "truth": subject.truth,
        **{key: result[key] for key in ("predicted", "probabilities", "uncertain", "unlike_training", "flag")},
        "consultation": consultation.pk,
    }


def ratings_of(model: PublishedModel, predictions: list[Row]) -> list[Rating]:
    keys = ("case_id", "slide_id", "site", "truth", "predicted", "probabilities")
    return [Rating(rater=model.name, **{key: row[key] for key in keys}) for row in predictions]


class Outcome:
    """A run's `BULKY` fields as they are saved now, each parsed only if it is needed, and what follows from them."""

    def __init__(self, run: CohortRun) -> None:
        self.run, self.model = run, run.model
        saved = CohortRun.objects.values_list(*(Cast(name, TextField()) for name in BULKY)).get(pk=run.pk)
        self._saved = {name: text or "null" for name, text in zip(BULKY, saved, strict=True)}
        self._key = [self.model.key.hex, self.model.name, run.task_name]
        self._key += [sha256(text.encode()).hexdigest() for text in self._saved.values()]

    @property
    def finished(self) -> bool:
        return self._saved["predictions"] != "null"

    @property
    def scored(self) -> bool:
        return bool(self.run.task_name and self.counts["predictions"])

    @cached_property
    def predictions(self) -> list[Row]:
        return json.loads(self._saved["predictions"]) or []

    @cached_property
    def left_out(self) -> list[Row]:
        return json.loads(self._saved["left_out"])

    @cached_property
    def site_audit(self) -> Row | None:
        return json.loads(self._saved["site_audit"])

    @cached_property
    def counts(self) -> dict[str, int]:
        return derived(self._count, self.run, "counts of a run", self._key)

    @cached_property
    def panel(self) -> DeferredPanel:
        return DeferredPanel(self._key, lambda: Panel(self.ratings, self.model.predicts.scheme), owners=[self.run])

    @cached_property
    def ratings(self) -> list[Rating]:
        return ratings_of(self.model, self.predictions)

    @property
    def operating_points(self) -> list[Row]:
        """Rates at the thresholds that were fixed when the model was published."""
        return derived(lambda: list(self._operating_points()), self.run, "operating points of a run", self._key)

    def prepare(self) -> None:
        """Fills the cache, so that the run's page opens at once."""
        if self.counts["predictions"] and self.scored:
            with suppress(Refused):  # the page gives the cause
                self.panel.ready(within=None)
                self.operating_points  # noqa: B018

    def _count(self) -> dict[str, int]:
        return {
            "predictions": len(self.predictions),
            "unlike": sum(row["unlike_training"] for row in self.predictions),
            "left_out": len(self.left_out),
            "cases_left_out": len({row["case_id"] for row in self.left_out if row["whole_case"]}),
            "namesakes": len({row["case_id"] for row in self.left_out if row["reason"] == NAMESAKE}),
        }

    def _operating_points(self) -> Iterator[Row]:
        ratings, scheme = [replace(r, fold=1) for r in self.ratings], self.model.predicts.scheme
        for name, point in self.model.thresholds["operating"].items():
            if rows := regroup(ratings, scheme.groupings[name]) if name else ratings:
                rates = at_thresholds(rows, point["positive"], {(1, 1): point["threshold"]})
                sensitivity = self.model.settings["target_sensitivity"]
                yield {"grouping": name or None, "target_sensitivity": sensitivity, **point, **rates}
