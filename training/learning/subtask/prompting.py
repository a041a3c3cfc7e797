"""Which patches the pooling sees: a fresh few in each training step, and fixed bags that vote at test time."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

NOTHING_SELECTED = (
    "No patch was confidently tumour or high risk, so the bags were filled from all the tissue. Check this one by eye."
)


def prompt_pool(cell: np.ndarray, tumour: np.ndarray, least: int) -> Numbers:
    """The patches predicted as tumour, made up to `least` with the next most likely.

    `cell` is probabilities [patches, classes], and `tumour` says which classes are tumour.
    """
    predicted = tumour[cell.argmax(1)]
    if predicted.sum() >= least:  # the device waits while an epoch's prompts are drawn, and sorting is slow
        return np.flatnonzero(predicted)
    return np.sort(np.lexsort((-cell[:, tumour].sum(1), ~predicted))[:least])


def prompt(pool: Numbers, share: float, least: int, most_dropped: float, rng: np.random.Generator) -> Numbers:
    """One training step's patches. Dropping them before they are read gives the same bag for less work."""
    count = max(least, math.ceil(round(share * len(pool), 6)))
    count -= int(count * rng.uniform(0, most_dropped))
    return np.resize(rng.choice(pool, min(count, len(pool)), replace=False), count)


@dataclass(frozen=True)
class Selection:
    tumour: Numbers
    high_risk: Numbers
    bags: list[Numbers]

    @property
    def flag(self) -> str:
        return "" if len(self.tumour) or len(self.high_risk) else NOTHING_SELECTED


def select(
    cell: np.ndarray, tumour: np.ndarray, risk: np.ndarray, high: np.ndarray, threshold: float, bags: int
) -> Selection:
    """Two sets of patches, each dealt evenly over the bags. A patch that is in both sets counts twice."""
    sets = np.flatnonzero(cell[:, tumour].max(1) > threshold), np.flatnonzero(risk[:, high].sum(1) > threshold)
    dealt = [_deal(each, bags) for each in sets if len(each)] or [_deal(np.arange(len(cell)), bags)]
    return Selection(*sets, [np.concatenate(hands) for hands in zip(*dealt, strict=True)])


def _deal(patches: Numbers, bags: int) -> list[Numbers]:
    """In turn, so that every bag spans the slide. With fewer patches than bags, the deal goes round again."""
    patches = np.resize(patches, max(len(patches), bags))
    return [patches[first::bags] for first in range(bags)]
