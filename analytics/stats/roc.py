"""ROC curves, and the area under them with DeLong's variance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from analytics.stats.proportions import Z95
from analytics.stats.results import Figure, Roc, figure, finite, undefined, without_interval
from analytics.stats.sheet import Cases, Sheet

# A thinned curve stays within this distance of the full one: about a pixel of a printed figure.
CURVE_TOLERANCE = 0.002
# A low DeLong variance is believed by half once it rests on this many misranked cases.
_MISRANKED_FOR_TRUST = 4


@dataclass(frozen=True)
class Auc:
    """`influence` is each case's share of the error: its squares add up to the variance. `reason` explains NaNs.

    `sizes` are the effective numbers of positive and negative cases, for each class that is averaged.
    """

    value: float
    influence: np.ndarray
    reason: str | None = None
    sizes: tuple[tuple[float, float], ...] = ()

    @property
    def variance(self) -> float:
        return variance_of(self.influence)

    def variance_at(self, auc: float) -> float:
        """If the true AUC were `auc`. Few errors make DeLong's variance too small, and none make it 0."""
        return self._scale * self._usual_variance(auc)

    def _usual_variance(self, auc: float) -> float:
        """Hanley and McNeil's, in Newcombe's symmetric form. Two classes' AUCs are one and the same."""
        spread = (1 - auc) / (2 - auc) + auc / (1 + auc)
        total = sum(auc * (1 - auc) * (1 + ((m + n) / 2 - 1) * spread) / (m * n) for m, n in self.sizes)
        return total / max(len(self.sizes) * (len(self.sizes) - 1), 1)

    @cached_property
    def _scale(self) -> float:
        if not (misranked := 2 * min(self.value, 1 - self.value) * sum(map(min, self.sizes))) > 1e-9:
            return 1
        ratio = self.variance / self._usual_variance(self.value)
        return max(ratio, (ratio * misranked + _MISRANKED_FOR_TRUST) / (misranked + _MISRANKED_FOR_TRUST))

    def bounds(self) -> tuple[float, float]:
        """A score interval: every AUC that lies within 1.96 of its own standard errors of the value."""

        def excess(auc: float) -> float:
            return (auc - self.value) ** 2 - Z95**2 * self.variance_at(auc)

        def bound(end: float) -> float:
            inside = min(max(self.value, 1e-12), 1 - 1e-12)  # At 0 and 1 the value itself is a root.
            return end if abs(end - self.value) < 1e-11 else scipy.optimize.brentq(excess, inside, end)

        return bound(0), bound(1)

    def figure(self) -> Figure:
        return self.delong_figure() if self.reason else figure(self.value, *self.bounds(), len(self.influence))

    def delong_figure(self) -> Figure:
        """As pROC gives it."""
        n, reach = len(self.influence), Z95 * math.sqrt(self.variance)
        if self.reason:
            return without_interval(self.value, n, self.reason) if n else undefined(0, self.reason)
        caution = None if reach else "The scores are all tied or fully separated, so this interval is too narrow."
        return figure(self.value, max(self.value - reach, 0), min(self.value + reach, 1), n, caution)


def on_logit_scale(auc: Figure) -> Figure:
    """For results that were stored with DeLong's own interval only, which is too narrow below an AUC near 1."""
    value, low, high = auc["value"], auc["low"], auc["high"]
    if value is None or low is None or high is None:
        return auc
    if not (reach := max(value - low, high - value)):  # The other side may have been clipped.
        return without_interval(value, auc["n"], "No interval: the scores are all tied or fully separated.")
    reach /= value * (1 - value)
    return figure(
        value,
        scipy.special.expit(scipy.special.logit(value) - reach),
        scipy.special.expit(scipy.special.logit(value) + reach),
        auc["n"],
    )


def variance_of(influence: np.ndarray) -> float:
    variance = float(influence @ influence)
    return 0.0 if variance < 1e-25 else variance  # Rounding error is not variance.


def _counts_by_score(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, ...]:
    levels, level_of = np.unique(scores, return_inverse=True)
    positives, negatives = (np.bincount(level_of[side], minlength=len(levels)) for side in (positive, ~positive))
    return levels, level_of, positives, negatives


def delong(scores: np.ndarray, positive: np.ndarray, cases: Cases, name: str = "positive") -> Auc:
    """DeLong's method, with placements summed by case after Obuchowski. A higher score always means positive."""
    if positive.all() or not positive.any():
        reason = f"Every case is {name}." if positive.any() else f"No case is {name}."
        return Auc(math.nan, np.full(cases.count, math.nan), reason)
    _, level_of, positives, negatives = _counts_by_score(scores, positive)
    outranked = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    outranking = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    value = float(outranked @ positives / positives.sum())
    influence = np.zeros(cases.count)
    effective = []
    for side, placements, what in ((positive, outranked, name), (~positive, outranking, f"not {name}")):
        n = np.count_nonzero(rows := cases.sum(side))
        effective.append(float(rows.sum() ** 2 / (rows @ rows)))
        if n < 2:
            return Auc(value, influence * math.nan, f"Only one case is {what}: too few for an interval.")
        influence += cases.sum(side * (placements[level_of] - value)) / side.sum() * math.sqrt(n / (n - 1))
    return Auc(value, influence, sizes=((effective[0], effective[1]),))


def class_auc(sheet: Sheet, index: int) -> Auc:
    if sheet.scores is None:
        return Auc(math.nan, np.full(sheet.cases.count, math.nan), sheet.why_no_probabilities)
    return delong(sheet.scores[:, index], sheet.truth == index, sheet.cases, sheet.classes[index])


def macro_auc(aucs: Sequence[Auc]) -> Auc:
    """The mean over all classes, undefined if any of them is."""
    blocking = [auc for auc in aucs if math.isnan(auc.value)] or aucs
    reason = " ".join(dict.fromkeys(auc.reason for auc in blocking if auc.reason)) or None
    value, influence = sum(auc.value for auc in aucs) / len(aucs), np.mean([auc.influence for auc in aucs], axis=0)
    return Auc(value, influence, reason, tuple(sizes for auc in aucs for sizes in auc.sizes))


def sheet_auc(sheet: Sheet, positive: str | None) -> Auc:
    """The positive class against the rest or, with none, the macro average."""
    if positive is not None:
        return class_auc(sheet, sheet.classes.index(positive))
    return macro_auc([class_auc(sheet, index) for index in range(len(sheet.classes))])


def operating_points(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from high to low, with the false and true positives among the scores at or above it."""
    levels, _, positives, negatives = _counts_by_score(scores, positive)
    return levels[::-1], np.cumsum(negatives[::-1]), np.cumsum(positives[::-1])


def roc_curve(scores: np.ndarray, positive: np.ndarray) -> Roc | None:
    if positive.all() or not positive.any():
        return None
    levels, false, true = operating_points(scores, positive)
    levels, false, true = np.append(math.inf, levels), np.append(0, false), np.append(0, true)
    across, up = np.diff(false), np.diff(true)
    corners = np.flatnonzero(np.concatenate([[True], across[:-1] * up[1:] != up[:-1] * across[1:], [True]]))
    levels, fpr, tpr = levels[corners], false[corners] / false[-1], true[corners] / true[-1]
    # Keeping the first and last corner of each short stretch leaves long steps exact.
    moves_on = np.diff((fpr + tpr) // (2 * CURVE_TOLERANCE)) > 0
    keep = np.append(True, moves_on) | np.append(moves_on, True)
    return {"fpr": fpr[keep].tolist(), "tpr": tpr[keep].tolist(), "thresholds": list(map(finite, levels[keep]))}
