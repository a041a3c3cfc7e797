"""Which slides need a look, and what can be done about them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.db import models, transaction
from django.db.models import Count, F, Q, QuerySet, Value, When
from django.db.models.functions import Cast, Coalesce, Concat, NullIf

from cases import audit
from cases.access import Visitor
from cases.bulk import batches
from cases.errors import Refused
from cases.models import ID_LENGTH, Cohort
from jobs.models import Job
from slides.imaging.quality import BLURRED_BELOW
from slides.models import Slide
from slides.preparation import preparation_jobs, prepare_later

LITTLE_TISSUE_MM2 = 0.1
MAX_REASON_LENGTH = 300

# The gravest first: each flag's title and what raises it.
FLAGS = {
    "duplicate": ("Duplicate", Q(is_repeated=True)),
    "damaged": ("Unreadable tiles", Q(unreadable_tiles__gt=0)),
    "blurred": ("Blurred", Q(sharpness__lt=BLURRED_BELOW)),
    "pen": ("Pen marks", Q(ink_mm2__gt=0)),
    "small": ("Little tissue", Q(tissue_mm2__gt=0, tissue_mm2__lt=LITTLE_TISSUE_MM2)),
}
_PICTURE = Coalesce(NullIf("picture_key", Value("")), "digest")
_FAILED = (Slide.State.UNREADABLE, Slide.State.NO_TISSUE, Slide.State.NEEDS_MPP)


def with_quality(slides: QuerySet[Slide]) -> QuerySet[Any]:
    """Adds `is_<flag>`. A duplicate is judged among `slides`, so that it tells nothing of hidden ones."""
    keyed = slides.annotate(content=Concat(_PICTURE, Cast("cohort", models.CharField())))
    # Not a correlated subquery, which SQLite answers in quadratic time.
    repeated = _in_use(keyed).order_by().values("content").annotate(copies=Count("pk")).filter(copies__gt=1)
    return keyed.alias(is_repeated=Q(content__in=repeated.values("content"))).annotate(
        **{f"is_{flag}": models.Case(When(raised, then=True), default=False) for flag, (_, raised) in FLAGS.items()}
    )


def with_twins(shown: Iterable[Any], slides: QuerySet[Slide]) -> list[Any]:
    """Gives each slide from `with_quality` a `duplicate_of`: the name of another of `slides`, or None."""
    shown, names = list(shown), defaultdict(list)
    in_use = _in_use(slides).annotate(picture=_PICTURE)
    for pictures in batches({slide.picture_key or slide.digest for slide in shown if slide.is_duplicate}):
        for cohort, picture, name in in_use.filter(picture__in=pictures).values_list("cohort", "picture", "name"):
            names[cohort, picture].append(name)
    for slide in shown:
        twins = names[slide.cohort_id, slide.picture_key or slide.digest]
        slide.duplicate_of = next((name for name in twins if name != slide.name), None)
    return shown


def _in_use(slides: QuerySet[Any]) -> QuerySet[Any]:
    return slides.exclude(state=Slide.State.EXCLUDED).exclude(digest="")


def flags_of(slide: Any) -> list[str]:
    """For a slide from `with_quality`."""
    return [flag for flag in FLAGS if getattr(slide, f"is_{flag}")]


def worst_first(slides: QuerySet[Any]) -> QuerySet[Any]:
    """For slides from `with_quality`. Those with no picture to judge, or judged already, come last."""
    order = (*_FAILED, Slide.State.READY, Slide.State.PENDING, Slide.State.MISSING, Slide.State.EXCLUDED)
    by_state = models.Case(*(When(state=state, then=rank) for rank, state in enumerate(order)))
    return slides.order_by(by_state, *(f"-is_{flag}" for flag in FLAGS), F("sharpness").asc(nulls_last=True), "name")


def narrowed(slides: QuerySet[Any], search: str, state: str, flag: str, site: str) -> QuerySet[Any]:
    """For slides from `with_quality`. An empty criterion lets all through."""
    search, state, site = (text.strip().replace("\0", "")[:ID_LENGTH] for text in (search, state, site))
    return slides.filter(
        Q(name__icontains=search) | Q(case__name__icontains=search) if search else Q(),
        Q(state=state) if state else Q(),
        FLAGS[flag][1] if flag in FLAGS else Q(),
        Q(case__site__name=site) if site else Q(),
    )


def state_counts(slides: QuerySet[Slide]) -> dict[str, int]:
    counts = dict(slides.order_by().values_list("state").annotate(Count("pk")))
    return {state: counts[state] for state in Slide.State.values if state in counts}


@transaction.atomic
def exclude(slide: Slide, reason: str, user: Visitor | None) -> None:
    """Keeps the slide out of new experiments. Importing it again does not bring it back."""
    slide.state = Slide.State.EXCLUDED
    slide.reason = " ".join(reason.split())[:MAX_REASON_LENGTH] or "It was excluded in quality control."
    slide.save(update_fields=["state", "reason"])
    audit.record(user, "excluded", f"slide {slide}: {slide.reason}", slide.cohort)


@transaction.atomic
def restore(slide: Slide, user: Visitor | None) -> Job:
    """The slide is prepared again, which gives it the state that it deserves."""
    if not Slide.objects.filter(pk=slide.pk, state=Slide.State.EXCLUDED).update(state=Slide.State.PENDING):
        raise Refused(f"{slide} is not excluded.")
    audit.record(user, "restored", f"slide {slide}", slide.cohort)
    job = prepare_later([slide], user)
    slide.refresh_from_db()
    return job


def failures(cohort: Cohort, user: Visitor) -> QuerySet[Slide]:
    """Slides whose file could not be read, and those that a stopped job left waiting."""
    states = [Slide.State.UNREADABLE, Slide.State.MISSING]
    if not preparation_jobs(cohort).exists():
        states.append(Slide.State.PENDING)
    return Slide.objects.visible_to(user).filter(cohort=cohort, state__in=states).exclude(path="")


@transaction.atomic
def retry_failures(cohort: Cohort, user: Visitor) -> Job:
    if not (slides := list(failures(cohort, user))):
        raise Refused("No slide has failed.")
    audit.record(user, "retried", f"{len(slides):,} failed slides", cohort)
    return prepare_later(slides, user)
