"""Experiments side by side: their held-out predictions on the cases that all of them tested."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from analytics.evaluating import DeferredPanel, Panel, Rater
from analytics.stats.ratings import Rating, RatingsError
from analytics.stats.scheme import AVERAGED, Scheme, average_slides
from analytics.targets import Target
from cases import store
from cases.derived import derived
from cases.errors import Refused, refusing
from training import findings, results
from training.models import Experiment

MAX_EXPERIMENTS = 10


class Folds(NamedTuple):
    key: str  # equal for experiments with the same folds
    sizes: dict[tuple[int, int], tuple[int, int]]  # by repeat and fold: the cases that it learnt from, and tested


def folds_of(experiment: Experiment) -> Folds:
    def summary() -> tuple[str, list[tuple[int, ...]]]:
        folds = results.splits_of(experiment)
        key = store.fingerprint([(sorted(f.train + f.validation), sorted(f.test)) for f in folds])
        return key, [(f.repeat, f.fold, len(f.train) + len(f.validation), len(f.test)) for f in folds]

    key, sizes = derived(summary, experiment, "folds", findings.stamp(experiment))
    return Folds(key, {(repeat, fold): (learnt, tested) for repeat, fold, learnt, tested in sizes})


def have_same_folds(experiments: Sequence[Experiment]) -> bool:
    return len({folds_of(each).key for each in experiments}) == 1


def title_of(experiment: Experiment) -> str:
    """Names need not differ, so the number comes first."""
    return f"#{experiment.pk} {experiment.name}"


def compare(experiments: Sequence[Experiment]) -> DeferredPanel:
    """The caller has checked that the user may see each experiment. Evaluating refuses those whose labels differ."""
    if not 2 <= len(experiments) <= MAX_EXPERIMENTS:
        raise Refused(f"Choose from 2 to {MAX_EXPERIMENTS} experiments.")
    first = experiments[0]
    for experiment in experiments:
        if not experiment.finished:
            raise Refused(f"{title_of(experiment)} has no results yet.")
        if experiment.cohort_id != first.cohort_id:
            raise Refused(f"{title_of(first)} and {title_of(experiment)} are in different cohorts.")
        _check_same_target(first, experiment)
    mixed = len({each.settings["unit"] for each in experiments}) > 1
    averaged = [each for each in experiments if mixed and each.settings["unit"] == "slide"]
    raters = {
        title_of(each): Rater(each.method_title, AVERAGED * (each in averaged), f"/experiments/{each.pk}/")
        for each in experiments
    }
    key = [(title_of(each), findings.stamp(each)) for each in experiments]
    return DeferredPanel(key, partial(_panel, experiments, averaged), raters, experiments)


def _panel(experiments: Sequence[Experiment], averaged: Sequence[Experiment]) -> Panel:
    ratings = []
    for experiment in experiments:
        own = results.ratings_of(experiment, rater=title_of(experiment))
        with refusing(RatingsError):
            ratings += average_slides(own) if experiment in averaged else own
    _check_agree(ratings)
    return Panel(
        ratings,
        _scheme(experiments),
        common_cases=True,
        fold_sizes=folds_of(experiments[0]).sizes if have_same_folds(experiments) else None,
        split_keys={title_of(each): folds_of(each).key for each in experiments},
    )


def _check_same_target(first: Experiment, second: Experiment) -> None:
    a, b = Target(**first.target), Target(**second.target)
    same_task = first.task_id == second.task_id if first.task_id and second.task_id else a.task == b.task
    if not same_task or a.class_of != b.class_of:
        raise Refused(
            f"{title_of(first)} predicts {a} as {', '.join(a.classes)}, but {title_of(second)} predicts {b} as "
            f"{', '.join(b.classes)}. Choose experiments that predict the same."
        )


def _scheme(experiments: Sequence[Experiment]) -> Scheme:
    """The positive class and groupings as the newest experiment knew them."""
    return results.scheme_of(max(experiments, key=lambda experiment: experiment.pk))


def _check_agree(ratings: Sequence[Rating]) -> None:
    first_of_item: dict[tuple[str, str], Rating] = {}
    first_of_case: dict[str, Rating] = {}
    for r in ratings:
        labelled, placed = first_of_item.setdefault((r.case_id, r.slide_id), r), first_of_case.setdefault(r.case_id, r)
        if (labelled.truth, placed.site) == (r.truth, r.site):
            continue
        for what, other, was, now in (
            ("labelled", labelled, labelled.truth, r.truth),
            ("at", placed, placed.site, r.site),
        ):
            if was != now:
                raise Refused(
                    f"Case {r.case_id} is {what} {was} in {other.rater}, but {now} in {r.rater}. "
                    "Run the older experiment again, so that both use today's cases and labels."
                )
