"""Finished experiments as reader studies use them: see `analytics.studies.sources.Source`."""

from collections import defaultdict
from typing import Any

from django.db.models import QuerySet

from analytics.stats.ratings import Rating
from analytics.studies.sources import Model
from analytics.targets import Target
from cases import store
from cases.access import Visitor
from cases.models import Task
from training import layers, opinions
from training.models import TAKING_PART, Enrolment, Experiment
from training.results import ratings_of


def models_of(task: Task, user: Visitor | None) -> list[Model]:
    rows = Experiment.objects.visible_to(user) if user else Experiment.objects.all()
    finished = rows.filter(task=task, headline__isnull=False)
    return list(map(_model, finished))


def _model(of: Experiment) -> Model:
    version = store.fingerprint(of.key.hex, of.inputs_key, of.headline)
    return Model(of.pk, of.name, Target(**of.target), of.settings["unit"], of.family.reads_slides, version)


def tested_slides(model: int) -> set[int]:
    return set(_scored(model).values_list("slide", flat=True))


def held_out(model: int, cases: QuerySet[Any]) -> dict[tuple[int, int | None], list[Rating]]:
    experiment = Experiment.objects.get(pk=model)
    # Names may have changed since the launch, so rows are matched by id.
    ids: dict[tuple[str, str], tuple[int | None, int | None]] = {}
    rows = experiment.enrolments.filter(TAKING_PART, case__in=cases)
    for case_name, slide_name, case, slide in rows.values_list("case_name", "slide_name", "case", "slide"):
        ids[case_name, ""] = case, None
        ids[case_name, slide_name] = case, slide
    ratings: dict[Any, list[Rating]] = defaultdict(list)
    for rating in ratings_of(experiment, among=rows.values("case_name")):
        if key := ids.get((rating.case_id, rating.slide_id)):
            ratings[key].append(rating)
    return dict(ratings)


def opinion(model: int, slide: int) -> dict[str, Any]:
    return opinions.opinion_of(_scored(model).filter(slide=slide)[0])


def layer_png(model: int, slide: int, key: str) -> bytes:
    return layers.render_layer(opinions.scores_of(_scored(model).filter(slide=slide)[0]), key).png


def _scored(model: int) -> QuerySet[Enrolment]:
    return opinions.scored(Enrolment.objects.filter(experiment=model))
