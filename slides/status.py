"""A cohort's content as plain data, for `coverslip status`."""

from types import SimpleNamespace
from typing import Any

from django.db.models import Count, F

from cases.models import Cohort, Label
from slides.quality_control import FLAGS, flags_of, state_counts, with_quality, with_twins

_FIELDS = ("state", "reason", "mpp", "mpp_source", "stain", "preparation", "path", "digest", "width", "height")
_FIELDS += ("tissue_mm2", "ink_mm2", "sharpness", "unreadable_tiles")  # type: ignore[assignment]


def cohort_status(cohort: Cohort) -> dict[str, Any]:
    labels = Label.objects.filter(task__cohort=cohort).values_list("task", "value").annotate(Count("pk"))
    labelled = {(task, value): count for task, value, count in labels}
    slides = with_quality(cohort.slides.all()).annotate(case_name=F("case__name"), site_name=F("case__site__name"))
    wanted = ["name", "cohort_id", "case_name", "site_name", "picture_key", *_FIELDS, *(f"is_{flag}" for flag in FLAGS)]
    rows = (SimpleNamespace(**row) for row in slides.values(*wanted))
    return {
        "cohort": cohort.name,
        "cases": cohort.cases.count(),
        "sites": dict(cohort.sites.annotate(size=Count("cases")).order_by("name").values_list("name", "size")),
        "states": state_counts(cohort.slides.all()),
        "tasks": [
            {"name": task.name, "level": task.level, "positive": task.positive or None}
            | {"classes": {name: labelled.get((task.pk, name), 0) for name in task.classes}}
            for task in cohort.tasks.all()
        ],
        "slides": [
            {"slide_id": slide.name, "case_id": slide.case_name, "site": slide.site_name}
            | {name: getattr(slide, name) for name in _FIELDS}
            | {"duplicate_of": slide.duplicate_of, "flags": flags_of(slide)}
            for slide in with_twins(rows, cohort.slides.all())
        ],
    }
