"""One rater against the truth."""

import numpy as np

from analytics.stats.calibration import brier, calibration_curve
from analytics.stats.folds import Parts, spread_table
from analytics.stats.kappa import Margins, bootstrap_kappas, margins_by_case
from analytics.stats.proportions import mean_recall, proportion, rates
from analytics.stats.resampling import Resampler, percentile_figure
from analytics.stats.results import ClassScores, ConfusionRow, Rates, Scores, undefined
from analytics.stats.roc import Auc, class_auc, macro_auc, roc_curve
from analytics.stats.scheme import OUTSIDE, Scheme
from analytics.stats.sheet import Sheet


def score(sheet: Sheet, scheme: Scheme, resampler: Resampler, site: str | None, folds: Parts, repeats: Parts) -> Scores:
    """`sheet` has at least one row, and a truth for each."""
    cases, right, n = sheet.cases, sheet.predicted == sheet.truth, sheet.cases.count
    aucs = [class_auc(sheet, index) for index in range(len(scheme.classes))]
    per_class = [_class_scores(sheet, index, auc, scheme.positive) for index, auc in enumerate(aucs)]
    positive = next((scores for scores in per_class if scores["is_positive"]), None)
    accuracy = proportion(cases, right, np.ones_like(right), "")
    macro = macro_auc(aucs)

    by_case = margins_by_case(cases, sheet.truth, sheet.predicted, len(scheme.classes))
    observed, resampled = Margins(by_case.sum(axis=0)), Margins(resampler.bootstrap(by_case))
    never_called = " ".join(
        scores["ppv"]["reason"] or "" for scores in per_class if scores["sensitivity"]["n"] and not scores["ppv"]["n"]
    )
    precision = np.nan if never_called else float(observed.weighted_precision())
    return {
        "site": site,
        "cases": n,
        "ratings": len(sheet),
        "auc": positive["auc"] if positive else macro.figure(),
        "auc_delong": positive["auc_delong"] if positive else macro.delong_figure(),
        "macro_auc": macro.figure(),
        "accuracy": accuracy,
        "balanced_accuracy": mean_recall(cases, sheet.truth, right, [scores["sensitivity"] for scores in per_class]),
        **_headline_rates(positive, n),
        "weighted_precision": percentile_figure(
            precision, resampled.weighted_precision(), n, never_called, biased=True
        ),
        "weighted_recall": accuracy,  # Recall weighted by class size is accuracy.
        "weighted_f1": percentile_figure(float(observed.weighted_f1()), resampled.weighted_f1(), n, ""),
        **bootstrap_kappas(observed, resampled, n, scheme.ordered),
        "brier": brier(sheet),
        "per_class": per_class,
        "confusion": _confusion(sheet),
        "folds": spread_table(folds, scheme.positive, "fold"),
        "repeats": spread_table(repeats, scheme.positive, "repeat"),
    }


def decision_rule(sheet: Sheet, positive: str | None) -> tuple[str, float | None]:
    """How the answers follow from the scores, if they do, and the threshold on the positive class's score."""
    rows = np.flatnonzero(sheet.predicted < len(sheet.classes))
    if sheet.scores is not None and len(rows):
        chosen, highest = sheet.scores[rows, sheet.predicted[rows]], sheet.scores[rows].max(axis=1)
        if not sheet.why_no_probabilities and (chosen == highest).all():
            if len(rows) < len(sheet):
                return "The most probable group, unless the most probable class is in none", None
            return "The most probable class", 0.5 if len(sheet.classes) == 2 else None
        if positive is not None:
            called, cleared = calls(sheet, sheet.classes.index(positive))
            given = sheet.scores[:, sheet.classes.index(positive)]
            if called.any() and cleared.any() and given[called].min() > given[~called].max():
                return "A cut-off on the score, at the lowest that was called positive", float(given[called].min())
    return "The rater's own answer", None


def calls(sheet: Sheet, index: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the rater called a class, and those that they called another of the classes."""
    called = sheet.predicted == index
    return called, ~called & (sheet.predicted < len(sheet.classes))


def _class_scores(sheet: Sheet, index: int, auc: Auc, positive: str | None) -> ClassScores:
    name, actual = sheet.classes[index], sheet.truth == index
    return {
        "name": name,
        "is_positive": name == positive,
        **rates(sheet.cases, name, actual, *calls(sheet, index)),
        "auc": auc.figure(),
        "auc_delong": auc.delong_figure(),
        "roc": None if sheet.scores is None else roc_curve(sheet.scores[:, index], actual),
        "calibration": calibration_curve(sheet, index),
    }


def _headline_rates(positive: Rates | None, n: int) -> Rates:
    none = undefined(n, "No positive class is named, so each class is reported in turn.")
    return {
        "sensitivity": positive["sensitivity"] if positive else none,
        "specificity": positive["specificity"] if positive else none,
        "ppv": positive["ppv"] if positive else none,
        "npv": positive["npv"] if positive else none,
        "f1": positive["f1"] if positive else none,
    }


def _confusion(sheet: Sheet) -> list[ConfusionRow]:
    answers = (*sheet.classes, OUTSIDE) if (sheet.predicted == len(sheet.classes)).any() else sheet.classes
    counts = np.bincount(sheet.truth * len(answers) + sheet.predicted, minlength=len(sheet.classes) * len(answers))
    return [
        {
            "truth": truth,
            "total": total,
            "cells": [
                {"predicted": answer, "count": count, "share": count / total if total else None}
                for answer, count in zip(answers, row, strict=True)
            ],
        }
        for truth, row in zip(sheet.classes, counts.reshape(-1, len(answers)).tolist(), strict=True)
        for total in [sum(row)]
    ]
