"""From patches' probabilities to a slide's. Imports no torch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, logit

SUREST = 1e-6
OTHER_TISSUE = -1  # as the background: not a class, but what a patch's probabilities lack of 1


def pool(probabilities: NDArray, fraction: float = 1, background: int = 0, weight: float = 1) -> NDArray[np.float64]:
    """The mean over the fraction of the patches [n, classes] that look least like the background class.

    That class's odds are then multiplied by `weight`.
    """
    count = max(1, math.ceil(round(fraction * len(probabilities), 6)))
    likeness = -probabilities.sum(1) if background == OTHER_TISSUE else probabilities[:, background]
    top = np.argsort(likeness, kind="stable")[:count]
    mean = probabilities[top].mean(0, dtype=np.float64)
    mean[background] *= weight
    return mean / mean.sum()


def choose_pooling(
    bags: Sequence[NDArray], labels: Sequence[int], fractions: Sequence[float], background: int
) -> tuple[float, float]:
    """The `fraction` and `weight` with the best balanced accuracy on these bags. Ties go to the earlier and plainer.

    A weight is needed where patches learnt their slides' labels, which leaves normal tissue near even odds, and where
    a lesion is smaller than the fraction.
    """
    truth = np.array(labels, int)
    harmless = truth == background
    if len(set(labels)) < 2 or not (harmless.any() or background == OTHER_TISSUE):
        return fractions[0], 1.0
    shares = 1 / np.bincount(truth)[truth]

    def answers(fraction: float, weight: float) -> NDArray:
        return np.array([pool(bag, fraction, background, weight) for bag in bags])

    def likeliest_weight(fraction: float) -> float:
        odds, reach = logit(answers(fraction, 1)[:, background].clip(SUREST, 1 - SUREST)), -2 * math.log(SUREST)
        return math.exp(brentq(lambda shift: shares @ (expit(odds + shift) - harmless), -reach, reach))

    plain = [(each, 1.0) for each in fractions]
    weighted = [(each, likeliest_weight(each)) for each in fractions if harmless.any()]
    return max(plain + weighted, key=lambda each: round(shares @ (answers(*each).argmax(1) == truth), 9))


def background_class(answers: Sequence[NDArray], labels: Sequence[int], n_classes: int) -> int:
    """The class that patches are most often given on slides of other classes, as normal tissue is."""
    shares = np.array([np.bincount(each, minlength=n_classes) / len(each) for each in answers])
    foreign = np.array(labels)[:, None] != np.arange(n_classes)
    return int(((shares * foreign).sum(0) / foreign.sum(0).clip(min=1)).argmax())
