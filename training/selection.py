"""Decides which of a cohort's slides take part in an experiment, and gives every other one its reason."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from analytics.targets import Target
from cases.bulk import maker
from cases.models import Cohort, Task
from slides.imaging.grid import too_coarse
from slides.models import HE, Slide
from training.models import Enrolment

SLIDE_FILTERS = ("stains", "preparations")


@dataclass(frozen=True)
class Inclusion:
    """An empty list admits everything. The mere presence of an immunostain can give a diagnosis away, hence H&E."""

    sites: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    stains: list[str] = field(default_factory=lambda: [HE])
    preparations: list[str] = field(default_factory=list)

    def admits(self, row: Enrolment) -> bool:
        """By its site and class, whatever its slide."""
        return row.site in (self.sites or [row.site]) and row.label in (self.classes or [row.label])


def labels_of(task: Task) -> dict[tuple[int, str], str]:
    """By case and slide name, which is empty for a label of the whole case."""
    return {(case, slide): value for case, slide, value in task.labels.values_list("case", "slide_name", "value")}


def label_key(task: Task, enrolment: Enrolment) -> tuple[int, str]:
    return enrolment.case_id or 0, enrolment.slide_name if task.level == Task.Level.SLIDE else ""


def enrol(cohort: Cohort, task: Task, target: Target, inclusion: Inclusion, mpp: float) -> Iterator[Enrolment]:
    """Unsaved rows for every slide, and for every case that has none."""
    labels = labels_of(task)
    slides_of = defaultdict(list)
    fields = ("pk", "case_id", "name", "digest", "state", "reason", "stain", "preparation", "mpp")
    for slide in cohort.slides.values_list(*fields, named=True):
        slides_of[slide.case_id].append(slide)

    def against_slide(slide: Slide | None, first_with: dict[str, str]) -> str:
        if slide is None:
            return "The case has no slide."
        if inclusion.stains and slide.stain not in inclusion.stains:
            return f"Its stain ({slide.stain}) was not chosen."
        if inclusion.preparations and slide.preparation not in inclusion.preparations:
            return f"Its preparation ({slide.preparation}) was not chosen."
        if slide.state != Slide.State.READY or slide.mpp is None:
            return slide.reason or f"{Slide.State(slide.state).label}."
        if too_coarse(slide.mpp, mpp):
            return f"Scanned at {slide.mpp:.2g} µm/px, too coarse for {mpp:g}: enlarging it would blur it."
        if (first := first_with.setdefault(slide.digest, slide.name)) != slide.name:
            return f"A copy of slide {first}."
        return ""

    make = maker(Enrolment, "case", "case_name", "site", "slide", "slide_name", "digest")
    for case_id, case_name, site in cohort.cases.values_list("pk", "name", "site__name"):
        first_with: dict[str, str] = {}
        for slide in slides_of[case_id] or [None]:
            row = make(case_id, case_name, site, *((slide.pk, slide.name, slide.digest) if slide else (None, "", "")))
            row.label = labels.get(label_key(task, row), "")
            row.left_out = _against_case(row, task, target, inclusion) or against_slide(slide, first_with)
            yield row


def enrol_cases(task: Task, target: Target, inclusion: Inclusion) -> Iterator[Enrolment]:
    """An unsaved row for every case, for methods that read no slides."""
    labels, make = labels_of(task), maker(Enrolment, "case", "case_name", "site", "label")
    for case_id, case_name, site in task.cohort.cases.values_list("pk", "name", "site__name"):
        row = make(case_id, case_name, site, labels.get((case_id, ""), ""))
        row.left_out = _against_case(row, task, target, inclusion)
        yield row


def unlabelled(task: Task) -> str:
    return f"No label for {task.name}."


def _against_case(row: Enrolment, task: Task, target: Target, inclusion: Inclusion) -> str:
    if inclusion.sites and row.site not in inclusion.sites:
        return "Its site was not chosen."
    if not row.label:
        return unlabelled(task)
    if row.label not in target.class_of:
        return f"Its class is in no group of {target.grouping}."
    if inclusion.classes and row.label not in inclusion.classes:
        return "Its class was not chosen."
    return ""
