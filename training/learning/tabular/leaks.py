"""Whether one input alone says more of the label than is credible."""

import numpy as np
import scipy

from analytics.stats.site_labels import site_alone

SUSPICIOUS_AUC = 0.9
SUSPICIOUS_ODDS = 4
SUSPICIOUS_P = 0.01


def telling_numbers(values: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The AUC of each suspicious column of `values`, over the cases that have it, for the class that it tells best."""
    ranks, present = np.apply_along_axis(_ranks, 0, values), ~np.isnan(values)
    classes = np.unique(labels)
    classes = classes[:1] if len(classes) == 2 else classes
    # Among hundreds, some look good by chance.
    bar = -scipy.special.ndtri(SUSPICIOUS_P / 2 / values.shape[1] / len(classes))
    found: dict[int, float] = {}
    for name in classes:
        inside, everyone = present[labels == name].sum(0), present.sum(0)
        pairs = np.maximum(inside * (everyone - inside), 1)
        auc = (np.nansum(ranks[labels == name], axis=0) - inside * (inside + 1) / 2) / pairs
        lead = np.where((inside > 0) & (inside < everyone), np.abs(auc - 0.5), 0)
        beyond_chance = lead >= bar * np.sqrt((everyone + 1) / (12 * pairs))
        for column in np.flatnonzero(beyond_chance & (0.5 + lead >= SUSPICIOUS_AUC)).tolist():
            found[column] = max(found.get(column, 0), 0.5 + lead[column])
    return found


def _ranks(column: np.ndarray) -> np.ndarray:
    """Ties share the mean, and gaps have none. Importing scipy.stats for this would hold up a preview."""
    ordered = np.sort(column)
    ranks = (np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right") + 1) / 2
    return np.where(np.isnan(column), np.nan, ranks)


def telling_category(categories: list[str], labels: list[str]) -> float | None:
    """Its cross-validated AUC, if that is suspicious."""
    found = site_alone(categories, labels)
    auc = found["by_class"].get(found["explained"] or "", 0)
    return auc if auc >= SUSPICIOUS_AUC else None


def telling_presence(present: np.ndarray, labels: np.ndarray) -> str | None:
    """A class that is far commoner among the cases that have a value than among the rest, if there is one."""
    for name in np.unique(labels):
        counts = np.bincount(2 * present + (labels == name), minlength=4).reshape(2, 2)
        agreeing, opposing = counts[0, 0] * counts[1, 1], counts[0, 1] * counts[1, 0]
        lopsided = agreeing >= max(SUSPICIOUS_ODDS * opposing, 1)
        if lopsided and scipy.stats.fisher_exact(counts).pvalue <= SUSPICIOUS_P / 10:
            return str(name)
    return None
