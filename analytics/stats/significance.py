"""Two-sided tests of a difference, and Holm's adjustment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from analytics.stats.kappa import Margins, kappa_influence, large_sample_figure
from analytics.stats.proportions import Z95, paired_difference
from analytics.stats.resampling import Resampler
from analytics.stats.results import Figure, figure, undefined, without_interval
from analytics.stats.roc import Auc, variance_of


@dataclass(frozen=True)
class Outcome:
    """NaN stands for what is undefined, and the difference's reason says why."""

    method: str
    first: float
    second: float
    difference: Figure
    statistic: float = math.nan
    p: float = math.nan
    details: dict[str, float] = field(default_factory=dict)


def paired_delong(first: Auc, second: Auc) -> Outcome:
    variance = variance_of(first.influence - second.influence)
    return _delong("paired DeLong", first, second, variance, len(first.influence), math.inf)


def unpaired_delong(first: Auc, second: Auc) -> Outcome:
    """Referred to a t distribution with Welch's degrees of freedom, as pROC does."""
    variance, n = first.variance + second.variance, len(first.influence) + len(second.influence)
    df = math.inf
    if variance > 0:
        df = variance**2 / sum(auc.variance**2 / (len(auc.influence) - 1) for auc in (first, second))
    return _delong("unpaired DeLong", first, second, variance, n, df)


def unpaired_score(first: Auc, second: Auc) -> Outcome:
    """Both variances are taken at the common AUC. In DeLong's test, a small site with no errors seems certain."""
    method, plain = "unpaired score", unpaired_delong(first, second)
    if first.reason or second.reason:
        return replace(plain, method=method)
    both, difference = (first, second), first.value - second.value
    common = float(np.average([auc.value for auc in both], weights=[1 / auc.variance_at(0.5) for auc in both]))
    error = math.sqrt(max(sum(auc.variance_at(common) for auc in both), 0))
    statistic = difference / error if error else 0.0
    (a_low, a_high), (b_low, b_high) = (np.subtract(auc.bounds(), auc.value) for auc in both)
    low, high = difference - math.hypot(a_low, b_high), difference + math.hypot(a_high, b_low)  # MOVER
    details = {"statistic_delong": plain.statistic, "p_delong": plain.p, **plain.details}
    interval, p = figure(difference, low, high, plain.difference["n"]), 2 * scipy.special.ndtr(-abs(statistic))
    return Outcome(method, first.value, second.value, interval, statistic, p, details)


def _delong(method: str, first: Auc, second: Auc, variance: float, n: int, df: float) -> Outcome:
    difference, error = first.value - second.value, math.sqrt(variance)
    if reason := first.reason or second.reason:
        return Outcome(method, first.value, second.value, without_interval(difference, n, reason))
    if error:
        statistic, caution = difference / error, None
    else:
        statistic = 0.0 if abs(difference) < 1e-12 else math.copysign(math.inf, difference)
        caution = "The difference has no variance in these cases, so its interval and p overstate certainty."
    p = p_normal = 2 * scipy.special.ndtr(-abs(statistic))
    reach, details = Z95 * error, {}
    if math.isfinite(df):
        p, reach, details = (
            2 * scipy.special.stdtr(df, -abs(statistic)),
            scipy.special.stdtrit(df, 0.975) * error,
            {"df": df, "p_normal": p_normal},
        )
    interval = figure(difference, max(difference - reach, -1), min(difference + reach, 1), n, caution)
    return Outcome(method, first.value, second.value, interval, statistic, p, details)


def mcnemar(first: np.ndarray, second: np.ndarray, sizes: np.ndarray) -> Outcome:
    """From each case's number of rows, and how many of them each rater got right.

    The p is exact: the chance of so large a net gain if each case's gain had a random sign. With one row a case
    that is the exact McNemar test, and the chi-squared forms in the details are the usual ones.
    """
    gains = (first - second).astype(np.int64)
    net, squares = abs(int(gains.sum())), int(gains @ gains)
    plain, corrected = (gap**2 / squares if squares else math.nan for gap in (net, max(net - 1, 0)))
    details = {
        "first_better": float(np.sum(gains > 0)),
        "second_better": float(np.sum(gains < 0)),
        "p_chi_squared": scipy.special.chdtrc(1, plain),
        "statistic_corrected": corrected,
        "p_corrected": scipy.special.chdtrc(1, corrected),
    }
    shares = first.sum() / sizes.sum(), second.sum() / sizes.sum()
    return Outcome("exact McNemar", *shares, paired_difference(gains, sizes), plain, _sign_flip_p(gains), details)


def _sign_flip_p(gains: np.ndarray) -> float:
    smaller_side = int(min(gains[gains > 0].sum(), -gains[gains < 0].sum()))
    chances = np.ones(1)  # of each total, up to `smaller_side`, that the cases on one side may have
    for size, n in zip(*np.unique(np.abs(gains[gains != 0]), return_counts=True), strict=True):
        k = np.arange(min(n, smaller_side // size) + 1)
        binomial = np.zeros(k[-1] * size + 1)
        binomial[::size] = np.exp(
            scipy.special.gammaln(n + 1)
            - scipy.special.gammaln(k + 1)
            - scipy.special.gammaln(n - k + 1)
            - n * math.log(2)
        )
        chances = np.convolve(chances, binomial)[: smaller_side + 1]
    return min(2 * float(chances.sum()), 1.0)


def kappa_permutation(
    first: np.ndarray, second: np.ndarray, powers: Sequence[int], resampler: Resampler
) -> list[Outcome]:
    """Swaps two raters' answers within cases at random. Takes each one's `margins_by_case` against the truth."""
    swapped = resampler.random_halves(second - first)
    as_first, as_second = Margins(first.sum(axis=0)[:, None] + swapped), Margins(second.sum(axis=0)[:, None] - swapped)
    outcomes = []
    for power in powers:
        (a, influence_a), (b, influence_b) = kappa_influence(first, power), kappa_influence(second, power)
        # An undefined permutation counts as extreme, which errs towards no difference.
        milder = np.abs(as_first.kappa(power) - as_second.kappa(power)) < abs(a - b) - 1e-12
        p = math.nan if math.isnan(a - b) else (np.sum(~milder) + 1) / (len(milder) + 1)
        difference = large_sample_figure(a - b, influence_a - influence_b, bound=2)
        outcomes.append(Outcome("paired permutation", a, b, difference, p=p))
    return outcomes


def corrected_t(first: np.ndarray, second: np.ndarray, test_to_train: float, cases: int) -> Outcome:
    """Nadeau and Bengio's t test on per-fold figures, which allows for the folds' shared training cases."""
    method, defined = "corrected resampled t", np.isfinite(first - second)
    folds = int(defined.sum())
    if folds < 2:
        return Outcome(method, math.nan, math.nan, undefined(cases, "The figure is defined in fewer than two folds."))
    first, second = first[defined], second[defined]
    mean = float(np.mean(first - second))
    error = math.sqrt(variance_of(first - second - mean) / (folds - 1) * (1 / folds + test_to_train))
    details = {"df": folds - 1.0, "folds": float(folds), "test_to_train": test_to_train}
    if error:
        statistic, reach = mean / error, scipy.special.stdtrit(folds - 1, 0.975) * error
        note = None if defined.all() else f"From the {folds} of {len(defined)} folds in which the figure is defined."
        difference = figure(mean, mean - reach, mean + reach, cases, note)
    else:
        statistic = math.nan if mean else 0.0
        difference = without_interval(mean, cases, "The difference is the same in every fold, so it has no variance.")
    p = 2 * scipy.special.stdtr(folds - 1, -abs(statistic))
    return Outcome(method, first.mean(), second.mean(), difference, statistic, p, details)


def holm(p_values: Sequence[float]) -> list[float]:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
