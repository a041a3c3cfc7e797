"""What the cache holds of slides that are being deleted."""

from typing import Any

from django.db.models import QuerySet

from cases.models import Case
from cases.traces import Trace, remove_on_commit
from slides.models import Slide


def forget_slides(cases: QuerySet[Case], **_: Any) -> None:
    from slides.tissue_masks import tissue_keys

    slides = list(Slide.objects.filter(case__in=cases).only("digest", "mpp", "corrections"))
    traces = [Trace(slide.digest, "pyramids", slide.digest) for slide in slides]
    traces += [Trace(slide.digest, "tissue", key) for slide in slides for key in tissue_keys(slide)]
    remove_on_commit(Slide, traces)
