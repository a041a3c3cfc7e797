"""An experiment's held-out predictions as ratings, and the figures computed from them."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce

from analytics.stats.evaluation import evaluate
from analytics.stats.operating_point import at_thresholds, choose_threshold
from analytics.stats.ratings import Rating
from analytics.stats.results import OperatingPoint
from analytics.stats.scheme import Scheme, regroup
from analytics.targets import Target
from cases import store
from cases.bulk import with_json
from cases.models import Task
from training import age_baseline, site_audit, survival, transfer
from training.encoders.remarks import remarks_of
from training.learning import splits
from training.learning.designs import FineTune, PerSite
from training.models import TAKING_PART, Experiment, Fold, Prediction, SidePrediction

# Overlays and patches.csv come from one repeat's held-out models.
OVERLAY_REPEAT = 1


def scheme_of(experiment: Experiment) -> Scheme:
    return Target(**experiment.target).scheme


def ratings_of(
    experiment: Experiment, *, rater: str = "", tested: bool = True, among: QuerySet[Any] | None = None
) -> list[Rating]:
    """Held-out predictions or, with `tested` off, each fold's for its validation cases. `among` gives case names."""
    rows = Prediction.objects.filter(fold__experiment=experiment, tested=tested)
    return _ratings(experiment, rows if among is None else rows.filter(case_name__in=among), rater)


def side_ratings_of(experiment: Experiment) -> list[Rating]:
    return _ratings(experiment, SidePrediction.objects.filter(fold__experiment=experiment), "")


def _ratings(experiment: Experiment, rows: QuerySet[Any], rater: str) -> list[Rating]:
    classes, rater = Target(**experiment.target).classes, rater or experiment.method
    columns = ("fold__repeat", "case_name", "slide_name", "fold__number", "site", "truth", "probabilities")
    ratings = []
    for (repeat, case, slide, fold, site, truth), values in with_json(rows.order_by(*columns[:4]), *columns):
        predicted, probabilities = classes[values.index(max(values))], dict(zip(classes, values, strict=True))
        ratings.append(Rating(case, rater, predicted, truth, slide, site, repeat, fold, probabilities))
    return ratings


def split_of(fold: Fold, case_names: Collection[str]) -> splits.Fold:
    """The fold as it ran: without the cases whose slides all failed."""
    roles = (tuple(name for name in names if name in case_names) for names in (fold.train, fold.validation, fold.test))
    return splits.Fold(fold.repeat, fold.number, *roles)


def splits_of(experiment: Experiment) -> list[splits.Fold]:
    case_names = set(experiment.enrolments.filter(TAKING_PART).values_list("case_name", flat=True))
    return [split_of(fold, case_names) for fold in experiment.folds.all()]


def left_out_of(experiment: Experiment) -> list[dict[str, Any]]:
    """Every slide, and every case without one, that did not take part."""
    kept = set(experiment.enrolments.filter(TAKING_PART).values_list("case_name", flat=True))
    rows = experiment.enrolments.exclude(TAKING_PART).values_list(
        "case_name", "slide_name", "site", "left_out", "failure"
    )
    return [
        {"case_id": case, "slide_id": slide, "site": site, "reason": reason or failure, "whole_case": case not in kept}
        for case, slide, site, reason, failure in rows
    ]


def never_tested_of(experiment: Experiment, ratings: Sequence[Rating]) -> list[dict[str, str]]:
    """The cases that took part but have no result."""
    tested, otherwise = {r.case_id for r in ratings}, experiment.design.untested_because
    rows = dict.fromkeys(experiment.enrolments.filter(TAKING_PART).values_list("case_name", "site", "training_only"))
    return [
        {"case_id": case, "site": site, "reason": why or otherwise} for case, site, why in rows if case not in tested
    ]


def loss_curve(fold: Fold, history: Sequence[dict[str, Any]]) -> dict[str, Any]:
    def losses(key: str) -> list[float | None]:
        return [None if epoch[key] is None else round(epoch[key], 5) for epoch in history]

    return {"name": str(fold), "train": losses("train_loss"), "validation": losses("validation_loss")}


def changed_labels(experiment: Experiment) -> int | None:
    """How many cases are labelled otherwise now than at the launch. None if the task has been deleted."""
    if experiment.task is None:
        return None
    slide = OuterRef("slide_name") if experiment.task.level == Task.Level.SLIDE else ""
    now = Subquery(experiment.task.labels.filter(case=OuterRef("case"), slide_name=slide).values("value"))
    return experiment.enrolments.exclude(label=Coalesce(now, Value(""))).values("case_name").distinct().count()


def metrics_of(experiment: Experiment) -> Any:
    """The stored `Evaluation`, with what `write_metrics` adds to it."""
    return json.loads(experiment.metrics_path.read_bytes())


def write_metrics(experiment: Experiment) -> dict[str, Any]:
    """Returns the headline figures."""
    ratings, scheme = ratings_of(experiment), scheme_of(experiment)
    evaluation = evaluate(ratings, scheme, seed=experiment.settings["seed"])
    facts = ("name", "method", "preset", "settings", "target", "inclusion", "warnings", "versions")
    metrics = {
        "experiment": {"id": experiment.pk, **{fact: getattr(experiment, fact) for fact in facts}},
        **evaluation,
        "operating_points": operating_points(experiment, ratings, ratings_of(experiment, tested=False), scheme),
        "left_out": left_out_of(experiment),
        "not_tested": never_tested_of(experiment, ratings),
        "site_audit": site_audit.audit(experiment, ratings),
        **_transfer(experiment, ratings, scheme),
        **survival.metrics(experiment, ratings, scheme),
        **remarks_of(experiment),
        **experiment.family.metrics(experiment, ratings),
    }
    if not experiment.family.reads_slides:
        metrics["age_baseline"] = age_baseline.against_age(experiment, ratings, splits_of(experiment), scheme)
    with store.writing(experiment.metrics_path) as draft:
        draft.write_text(json.dumps(metrics, allow_nan=False))
    return headline_of(evaluation)


def headline_of(evaluation: Any) -> dict[str, Any]:
    pooled = evaluation["task"]["raters"][0]["pooled"]
    return {"cases": pooled["cases"], "auc": pooled["auc"], "accuracy": pooled["accuracy"]}


def _transfer(experiment: Experiment, tested: list[Rating], scheme: Scheme) -> dict[str, Any]:
    aside = side_ratings_of(experiment)
    if aside and experiment.design.name == PerSite.name:
        sites = {(repeat, n): site for repeat, n, site in experiment.folds.values_list("repeat", "number", "site")}
        return {"site_matrix": transfer.site_matrix([*tested, *aside], sites, scheme)}
    if aside and experiment.design.name == FineTune.name:
        return {"fine_tuning": transfer.before_and_after(aside, tested, scheme, experiment.settings["seed"])}
    return {}


def operating_points(
    experiment: Experiment, tested: list[Rating], validation: list[Rating], scheme: Scheme
) -> list[dict[str, Any]]:
    """For the task and each grouping that has a positive class."""
    sensitivity = experiment.settings["target_sensitivity"]
    views: list[tuple[str | None, str | None, list[Rating], list[Rating]]] = [
        (None, scheme.positive, tested, validation)
    ]
    views += [(name, g.positive, regroup(tested, g), regroup(validation, g)) for name, g in scheme.groupings.items()]
    return [
        {"grouping": name, "target_sensitivity": sensitivity, **_operating_point(test, held, positive, sensitivity)}
        for name, positive, test, held in views
        if positive and test
    ]


def _operating_point(
    tested: list[Rating], validation: list[Rating], positive: str, sensitivity: float
) -> OperatingPoint:
    scored = defaultdict(list)
    for rating in validation:
        scored[rating.repeat, rating.fold or 0].append(
            ((rating.probabilities or {})[positive], rating.truth == positive)
        )
    thresholds = {
        key: choose_threshold([s for s, _ in pairs], [p for _, p in pairs], sensitivity)
        for key, pairs in scored.items()
    }
    return at_thresholds(tested, positive, thresholds)
