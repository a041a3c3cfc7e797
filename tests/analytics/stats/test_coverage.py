"""Intervals hold the true value about 95% of the time, and tests reject a true null about 5%."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from analytics.stats.agreement import agreement
from analytics.stats.comparison import compare_raters
from analytics.stats.evaluation import Scheme
from analytics.stats.resampling import Resampler
from analytics.stats.scoring import score
from analytics.stats.sheet import Sheet

TWO, FIVE = Scheme(tuple("ab"), "b"), Scheme(tuple("abcde"), "b", ordered=True)
FIGURES = (
    "auc macro_auc accuracy balanced_accuracy sensitivity specificity ppv npv f1 weighted_precision weighted_f1 "
    "kappa kappa_linear kappa_quadratic brier"
)
STUDIES = 400


def two_classes(rng, case, mixed):
    n, cases = len(case), case[-1] + 1
    truth = ((rng.random(cases) < 0.4)[case] ^ (rng.random(n) < 0.3 * mixed)).astype(int)
    difficulty = rng.normal(size=cases)[case]
    for _ in range(2):
        margin = 1.2 + 0.7 * difficulty + rng.normal(size=cases)[case] + 0.4 * rng.normal(size=n)
        p = expit((2 * truth - 1) * margin)
        yield truth, np.column_stack([1 - p, p])


def five_classes(rng, case, mixed):
    """Of unequal sizes, with an AUC of about 0.96."""
    n, cases = len(case), case[-1] + 1
    truth = (rng.choice(5, cases, p=[0.3, 0.25, 0.2, 0.15, 0.1])[case] + (rng.random(n) < 0.3 * mixed)) % 5
    skill = (1.8 + 0.7 * rng.normal(size=cases))[case, None]
    for _ in range(2):
        noise = 0.7 * rng.normal(size=(cases, 5))[case] + 0.3 * rng.normal(size=(n, 5))
        yield truth, softmax(skill * np.eye(5)[truth] + noise, axis=1)


def study(rng, scheme, cases, most_slides, mixed):
    """Two equally good raters, each of whom errs alike on a case's slides. `mixed` lets those differ in class."""
    case = np.repeat(np.arange(cases), rng.integers(1, most_slides + 1, cases))
    items, zeros = np.arange(len(case)), np.zeros(len(case), int)
    rated = (two_classes if scheme == TWO else five_classes)(rng, case, mixed)
    return {
        rater: Sheet(scheme.classes, items, case, zeros, zeros, zeros, truth, scores.argmax(1), scores, None)
        for rater, (truth, scores) in zip("xy", rated, strict=True)
    }


def figures(sheets, scheme, resampler):
    scores, agreed = score(sheets["x"], scheme, resampler, None, {}, {}), agreement(sheets, False, resampler)
    return {name: scores[name] for name in FIGURES.split() if scores[name]} | {"fleiss": agreed["fleiss"]}


def coverage(scheme, cases, most_slides, mixed):
    rng = np.random.default_rng(0)
    population = figures(study(rng, scheme, 150_000, most_slides, mixed), scheme, Resampler(0, 1))
    held = defaultdict(list)
    for seed in range(STUDIES):
        sheets, resampler = study(rng, scheme, cases, most_slides, mixed), Resampler(seed, 400)
        for name, figure in figures(sheets, scheme, resampler).items():
            held[name].append(figure["low"] <= population[name]["value"] <= figure["high"])
        for test in compare_raters(sheets, {"x": {}, "y": {}}, scheme, resampler, None)[0]["tests"]:
            held[f"{test['metric']} difference"].append(test["difference"]["low"] <= 0 <= test["difference"]["high"])
            held[f"{test['metric']} test"].append(test["p"] > 0.05)
    return {name: float(np.mean(hits)) for name, hits in held.items()}


@pytest.mark.parametrize(
    ("scheme", "cases", "most_slides", "mixed"),
    [(TWO, 120, 1, False), (TWO, 120, 5, False), (TWO, 120, 5, True), (FIVE, 200, 5, True)],
)
def test_coverage(scheme, cases, most_slides, mixed, monkeypatch):
    for curve in ("calibration_curve", "roc_curve"):  # They are not looked at here, and take much of the time.
        monkeypatch.setattr(f"analytics.stats.scoring.{curve}", lambda *_: None)
    with threadpool_limits(1, "blas"):
        found = coverage(scheme, cases, most_slides, mixed)
    # Three standard errors of the simulation either side; an exact test may be more cautious.
    assert all(0.915 <= share <= (1 if name.endswith("test") else 0.985) for name, share in found.items()), found
