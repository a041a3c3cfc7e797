from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, cohens_kappa, fleiss_kappa
from statsmodels.stats.multitest import multipletests

from analytics.stats.resampling import Resampler
from analytics.stats.roc import delong, on_logit_scale
from analytics.stats.sheet import Cases
from analytics.stats.significance import mcnemar
from tests.analytics.stats.builders import answers, bounds, find_test, model, noisy_probabilities, pooled, run


def models(n=120, classes="ab", skills=(2, 1, 0.5), **columns):
    rng = np.random.default_rng(1)
    truth = rng.choice(list(classes), n).tolist()
    return [
        rating
        for i, skill in enumerate(skills)
        for rating in model(f"m{i}", truth, noisy_probabilities(rng, truth, classes, skill), classes, **columns)
    ]


@pytest.mark.parametrize("skills", [(2, 1), (2, 1, 0.5)])
def test_holm_runs_over_every_test_between_raters(skills):
    tests = [test for pair in run(models(skills=skills), positive="b")["task"]["comparisons"] for test in pair["tests"]]
    assert [test["p_holm"] for test in tests] == pytest.approx(multipletests([t["p"] for t in tests], method="holm")[1])
    assert {test["family_size"] for test in tests} == {5 if len(skills) == 2 else 15}


def test_holm_also_runs_over_the_pairs_for_each_figure():
    result = run(models(), positive="b")
    for metric in ("auc", "accuracy", "sensitivity", "specificity", "kappa"):
        family = [find_test(result, *pair, metric) for pair in (("m0", "m1"), ("m0", "m2"), ("m1", "m2"))]
        expected = multipletests([test["p"] for test in family], method="holm")[1]
        assert [test["p_holm_figure"] for test in family] == pytest.approx(expected)


def test_pairs_are_compared_on_the_cases_both_rated():
    ratings = answers("a", "xxyyx", "xxyyy") + answers("b", "xxy", "xyy") + [*answers("c", "xxyyx", "xxxxx")][3:]
    result = run(ratings)
    test = find_test(result, "a", "b", "accuracy")
    assert (test["first"], test["second"], test["difference"]["n"]) == (1, pytest.approx(2 / 3), 3)
    assert "in common" in result["task"]["comparisons"][2]["reason"]


def test_a_case_is_paired_with_its_only_slide():
    result = run(answers("model", "xyy", "xyx") + answers("reader", None, "xyy", slide_id="123"))
    assert find_test(result, "model", "reader", "accuracy")["difference"]["value"] == pytest.approx(-1 / 3)


@pytest.mark.parametrize(("metric", "weights"), [("kappa", None), ("kappa_quadratic", "quadratic")])
def test_kappa_permutation_equals_swapping_whole_cases_every_way(metric, weights):
    truth, first, second = np.array([list(text) for text in ("aabbccabca", "aabbcbabca", "bacbaaacba")])
    case = np.array([0, 1, 2, 3, 4, 5, 5, 6, 6, 6])
    columns = {"case_id": list(map(str, case)), "slide_id": "0123456789"}
    ratings = answers("a", "".join(truth), first.tolist(), **columns) + answers("b", None, second.tolist(), **columns)
    gaps = [
        cohen_kappa_score(truth, np.where(swap, second, first), weights=weights)
        - cohen_kappa_score(truth, np.where(swap, first, second), weights=weights)
        for swap in np.array(list(product([False], *[[False, True]] * 6)))[:, case]
    ]
    test = find_test(run(ratings, order=list("abc"), resamples=20_000), "a", "b", metric)
    assert test["difference"]["value"] == pytest.approx(gaps[0])
    assert test["p"] == pytest.approx(np.mean(np.abs(gaps) >= abs(gaps[0]) - 1e-12), abs=0.01)


@pytest.mark.parametrize("copies", [1, 150])
def test_resampled_sums_have_the_moments_of_resampling_case_by_case(copies):
    counts = np.repeat([[1, 0], [0, 3], [2, 1], [2, 1]], copies, axis=0)
    resampler = Resampler(0, 40_000)
    for sums, mean, covariance in (
        (resampler.bootstrap(counts), counts.sum(axis=0), len(counts) * np.cov(counts.T, ddof=0)),
        (resampler.random_halves(counts), counts.sum(axis=0) / 2, counts.T @ counts / 4),
    ):
        np.testing.assert_allclose(sums.mean(axis=1), mean, rtol=0.01)
        np.testing.assert_allclose(np.cov(sums), covariance, rtol=0.05)


def test_clustered_mcnemar_equals_flipping_whole_cases_every_way():
    first, second = np.array([3, 2, 0, 1, 2, 4, 1, 0]), np.array([0, 0, 1, 1, 0, 1, 0, 2])
    nets = np.abs(np.array(list(product([1, -1], repeat=8))) @ (first - second))
    assert mcnemar(first, second, np.full(8, 4)).p == pytest.approx(np.mean(nets >= nets[0]))


def test_clustered_auc_variance_equals_obuchowskis_sums():
    rng = np.random.default_rng(0)
    case = np.repeat(np.arange(30), rng.integers(1, 5, 30))
    positive, scores = case % 3 == 0, rng.normal(size=30)[case] + rng.normal(size=len(case))
    wins = np.greater.outer(scores[positive], scores[~positive])
    expected = 0
    for side, placements in ((positive, wins.mean(axis=1)), (~positive, wins.mean(axis=0))):
        sums = np.array([np.sum(placements[case[side] == c] - wins.mean()) for c in set(case[side])])
        expected += len(sums) / (len(sums) - 1) * np.sum(sums**2) / side.sum() ** 2
    assert delong(scores, positive, Cases(case)).variance == pytest.approx(expected)


def test_the_logit_interval_keeps_delongs_variance_where_his_interval_is_clipped():
    auc = delong(np.array([1, 2, 3, 5, 4, 6, 7, 8.0]), np.arange(8) > 3, Cases(np.arange(8)))
    assert (auc.value, auc.variance, auc.delong_figure()["high"]) == pytest.approx((15 / 16, 1 / 128, 1))
    reach = stats.norm.ppf(0.975) * np.sqrt(1 / 128) / (15 / 256)
    odds = 15 * np.exp([0, -reach, reach])
    assert bounds(on_logit_scale(auc.delong_figure())) == pytest.approx(tuple(odds / (1 + odds)))


def test_copies_of_a_slide_add_no_certainty():
    ratings = models(skills=(2, 1))
    once = run(ratings, positive="b", resamples=4000)
    thrice = run([replace(r, slide_id=slide) for r in ratings for slide in "123"], positive="b", resamples=4000)
    for name in ("auc", "accuracy", "balanced_accuracy", "sensitivity", "f1", "kappa", "brier"):
        assert bounds(pooled(thrice)[name]) == pytest.approx(bounds(pooled(once)[name]), abs=0.01), name
        assert pooled(thrice)[name]["n"] == pooled(once)[name]["n"]
    for metric in ("auc", "accuracy", "specificity", "kappa"):
        a, b = (find_test(result, "m0", "m1", metric) for result in (once, thrice))
        assert bounds(a["difference"]) == pytest.approx(bounds(b["difference"]))
        assert a["p"] == pytest.approx(b["p"], abs=0.02 if metric == "kappa" else 1e-12)


@pytest.mark.parametrize(("sizes", "ratio"), [(None, 1 / 4), ({(1, k): (80, 24) for k in range(5)}, 0.3)])
def test_corrected_t_is_the_paired_t_with_a_larger_variance(sizes, ratio):
    result = run(models(fold=[i % 5 for i in range(120)]), positive="b", fold_sizes=sizes)
    for metric in ("auc", "accuracy"):
        plain = stats.ttest_rel(*(pooled(result, i)["folds"][metric]["values"] for i in (0, 1))).statistic
        expected, test = plain / np.sqrt(1 + 5 * ratio), find_test(result, "m0", "m1", f"fold_{metric}")
        assert (test["statistic"], test["p"]) == pytest.approx((expected, 2 * stats.t.sf(abs(expected), 4)))


def test_no_t_test_across_different_folds():
    ratings = models(skills=(2, 1))
    ratings = [replace(r, fold=i % 5 if r.rater == "m0" else i // 2 % 5) for i, r in enumerate(ratings)]
    assert not [test for test in run(ratings)["task"]["comparisons"][0]["tests"] if "fold" in test["metric"]]


def test_many_sites_each_face_the_rest():
    (rater,) = run(models(400, skills=[2], site=[f"S{i % 40}" for i in range(400)]), positive="b")["task"]["raters"]
    assert [(c["first"], c["second"], c["cases"]) for c in rater["site_comparisons"]] == [
        (f"S{i}", "All other sites", 400) for i in range(40)
    ]


def test_agreement_equals_statsmodels():
    ratings = models(classes="abc")
    votes = np.array(["abc".index(r.predicted) for r in ratings]).reshape(3, -1)
    agreement = run(ratings, order=list("abc"))["task"]["agreement"]
    assert agreement["fleiss"]["value"] == pytest.approx(fleiss_kappa(aggregate_raters(votes.T)[0]))
    for key, weights in (("kappa", None), ("kappa_linear", "linear"), ("kappa_quadratic", "quadratic")):
        expected = cohens_kappa(stats.contingency.crosstab(*votes[:2]).count, wt=weights)
        found = bounds(agreement["pairs"][0]["large_sample"][key])
        assert found == pytest.approx((expected.kappa, expected.kappa_low, expected.kappa_upp))
