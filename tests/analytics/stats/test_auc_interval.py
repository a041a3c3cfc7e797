"""The AUC's interval and the test between sites hold where DeLong's do not: near 1, and with few cases."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from analytics import tables
from analytics.lens import Lens
from analytics.stats.evaluation import evaluate, scheme_for
from analytics.stats.ratings import ratings_from_rows
from analytics.stats.roc import delong, macro_auc
from analytics.stats.sheet import Cases
from analytics.stats.significance import paired_delong, unpaired_delong, unpaired_score

STUDIES = 400


def simulated(rng, positives, negatives, auc, spread=1, slides=1):
    """Binormal scores with this true AUC. A case's slides share 80% of their variance."""
    case = np.repeat(np.arange(positives + negatives), rng.integers(1, slides + 1, positives + negatives))
    noise = 0.8**0.5 * rng.normal(size=case[-1] + 1)[case] + 0.2**0.5 * rng.normal(size=len(case))
    positive = case < positives
    return np.where(positive, spread * noise + norm.ppf(auc) * np.hypot(1, spread), noise), positive, Cases(case)


@pytest.mark.parametrize("design", [(10, 90, 0.96), (20, 20, 0.96), (25, 175, 0.96, 2), (15, 45, 0.96, 1, 5)])
def test_the_interval_covers_where_delongs_does_not(design):
    rng = np.random.default_rng(0)
    aucs = [delong(*simulated(rng, *design)) for _ in range(STUDIES)]
    ours, his = (
        np.mean([found["low"] <= 0.96 <= found["high"] for found in figures])
        for figures in ([auc.figure() for auc in aucs], [auc.delong_figure() for auc in aucs])
    )
    assert his < 0.88 and 0.93 <= ours <= 0.99


@pytest.mark.parametrize("auc", [0.3, 0.8, 0.97, 0.999999])
def test_the_interval_equals_a_search_over_all_aucs(auc):
    m, n = 12, 30
    scores, positive, cases = simulated(np.random.default_rng(1), m, n, auc)
    value, wins = roc_auc_score(positive, scores), np.greater.outer(scores[positive], scores[~positive])

    def hanley_mcneil(a):
        q1, q2, others = a / (2 - a), 2 * a**2 / (1 + a), (m + n) / 2 - 1
        return (a * (1 - a) + others * (q1 - a**2) + others * (q2 - a**2)) / (m * n)

    variance, misranked = wins.mean(1).var(ddof=1) / m + wins.mean(0).var(ddof=1) / n, 2 * m * min(value, 1 - value)
    ratio = variance / hanley_mcneil(value) if variance else 1
    scale = max(ratio, np.average([ratio, 1], weights=[misranked, 4]))
    grid = np.linspace(0, 1, 100_001)
    held = grid[np.abs(grid - value) <= norm.ppf(0.975) * np.sqrt(scale * hanley_mcneil(grid))]
    found = delong(scores, positive, cases).figure()
    assert (found["value"], found["low"], found["high"]) == pytest.approx((value, held[0], held[-1]), abs=2e-5)


def test_a_perfect_auc_is_the_less_sure_the_fewer_its_cases():
    def perfect(each):
        return delong(np.arange(2.0 * each), np.arange(2 * each) >= each, Cases(np.arange(2 * each)))

    lows = [perfect(each).figure()["low"] for each in (3, 20, 500)]
    assert lows[0] < 0.6 and 0.85 < lows[1] < 0.95 and 0.995 < lows[2] < 1
    assert perfect(20).figure()["high"] == 1 and macro_auc([perfect(20)] * 2).figure() == perfect(20).figure()
    assert unpaired_score(perfect(3), perfect(20)).p == 1


def test_with_many_cases_the_interval_is_delongs():
    auc = delong(*simulated(np.random.default_rng(2), 2000, 8000, 0.8, 0.5))
    assert auc.figure() == pytest.approx(auc.delong_figure(), abs=3e-4)


def test_a_small_site_is_not_called_different_for_having_no_errors():
    rng = np.random.default_rng(0)

    def alarms(test, small_sites_auc):
        sites = ((6, 9, small_sites_auc), (60, 90, 0.93))
        return np.mean([test(*(delong(*simulated(rng, *site)) for site in sites)).p < 0.05 for _ in range(150)])

    assert alarms(unpaired_score, 0.93) < 0.07 and alarms(unpaired_delong, 0.93) > 0.15
    assert alarms(unpaired_score, 0.6) > 0.7


def test_results_stored_with_delongs_interval_keep_it_and_the_logit_one_beside_it():
    rows = [
        {"case_id": str(case), "rater": "model", "truth": truth, "predicted": truth, "p_b": str(case)}
        for case, truth in enumerate("aaababbb")
    ]
    ratings = ratings_from_rows(rows)
    lens = Lens.of(evaluate(ratings, scheme_for(ratings, positive="b"), resamples=10))
    scores = lens.view["raters"][0]["pooled"]

    def intervals():
        table = tables.overall(lens, "Site", [("All", scores)], "")
        return {title: cell for (title, _), cell in zip(table.columns, table.rows[0], strict=True) if "AUC" in title}

    assert intervals() == {"AUC": scores["auc"]} and scores["auc"]["high"] < 1
    scores["auc"] = scores.pop("auc_delong")
    assert [each["high"] == 1 for each in intervals().values()] == [True, False]


def test_two_aucs_never_differ_by_more_than_one():
    positive, cases = np.arange(6) < 3, Cases(np.arange(6))
    good, bad = (delong(np.array(scores), positive, cases) for scores in ([6, 5, 4, 3, 2, 1], [1, 2, 4, 3, 5, 6]))
    assert paired_delong(good, bad).difference["high"] == 1
    assert paired_delong(bad, good).difference["low"] == -1
