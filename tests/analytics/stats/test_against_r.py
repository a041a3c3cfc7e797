"""Closed forms against values computed by R, through `evaluate` wherever ratings can express the case."""

import csv
import json
import math

import numpy as np
import pytest

from analytics.stats.operating_point import youden_threshold
from analytics.stats.proportions import clopper_pearson, wilson
from analytics.stats.ratings import ratings_from_rows
from analytics.stats.roc import delong
from analytics.stats.sheet import Cases
from tests.analytics.stats.builders import answers, bounds, find_test, pooled, run

KAPPAS = {"unweighted": "kappa", "linear": "kappa_linear", "quadratic": "kappa_quadratic"}


@pytest.fixture(scope="module")
def r(shared):
    return json.loads((shared / "data/statistics/expected.json").read_text())


@pytest.fixture(scope="module")
def table(shared):
    return lambda name: list(csv.DictReader((shared / f"data/statistics/{name}.csv").read_text().splitlines()))


def like(expected, *keys):
    """R writes what is not finite as text; `evaluate` gives None."""
    values = [None if isinstance(expected[k], str) else pytest.approx(expected[k], rel=1e-9, abs=1e-12) for k in keys]
    return tuple(values) if len(keys) > 1 else values[0]


def long_ratings(rows, raters, truth=None, site=None, scores=False):
    return ratings_from_rows(
        [
            {"case_id": str(i), "rater": f"{k}", "truth": row.get(truth, ""), "site": row.get(site, "")}
            | ({"predicted": "1", "p_1": row[rater]} if scores else {"predicted": row[rater]})
            for k, rater in enumerate(raters)
            for i, row in enumerate(rows)
        ]
    )


def check_paired(rows, truth, first, second, expected):
    test = find_test(run(long_ratings(rows, [first, second], truth, scores=True), positive="1"), "0", "1", "auc")
    found = (test["first"], test["second"], test["statistic"], test["p"], *bounds(test["difference"])[1:])
    assert found == like(expected, "auc_1", "auc_2", "statistic", "p", "diff_ci_low", "diff_ci_high")


def check_auc(rows, truth, marker, expected):
    scores = pooled(run(long_ratings(rows, [marker], truth, scores=True), positive="1"))
    assert bounds(scores["auc_delong"]) == like(expected, "auc", "ci_low", "ci_high")
    assert scores["brier"]["value"] is None and scores["per_class"][1]["calibration"] is None
    values, labels = (np.array([float(row[column]) for row in rows]) for column in (marker, truth))
    variance = delong(values, labels == 1, Cases(np.arange(len(rows)))).variance
    assert (None if math.isnan(variance) else variance) == like(expected, "variance")
    return scores["auc_delong"]


def check_mcnemar(test, expected):
    details = test["details"]
    assert (details["first_better"], details["second_better"]) == tuple(expected["table"][1:3])
    assert test["p"] == like(expected["exact"], "p")
    assert (test["statistic"], details["p_chi_squared"]) == like(expected["uncorrected"], "statistic", "p")
    assert (details["statistic_corrected"], details["p_corrected"]) == like(expected["corrected"], "statistic", "p")


def check_fleiss(result, expected):
    agreement = result["task"]["agreement"]
    assert (agreement["fleiss"]["value"], agreement["fleiss_z"]) == like(expected, "kappa", "z")
    assert agreement["fleiss"]["n"] == expected["subjects"]


def test_asah(r, table):
    rows, expected = table("asah"), r["asah"]
    for marker in ("s100b", "wfns", "ndka"):
        check_auc(rows, "poor_outcome", marker, expected["auc"][marker])
        result = run(long_ratings(rows, [marker], "poor_outcome", "gender", scores=True), positive="1")
        (test,) = result["task"]["raters"][0]["site_comparisons"][0]["tests"]
        found = (test["first"], test["second"], *test["details"].values())
        assert found == like(expected["delong_unpaired"][marker], "auc_1", "auc_2", "statistic", "p", "df", "p_normal")
    for name, paired in expected["delong_paired"].items():
        check_paired(rows, "poor_outcome", *name.split("_vs_"), paired)
    threshold = youden_threshold([float(row["s100b"]) for row in rows], [row["poor_outcome"] == "1" for row in rows])
    assert threshold == like(expected["youden_s100b"], "threshold")


def test_roc_edge_cases(r, table):
    rows, expected = table("roc_edge_cases"), r["roc_edge_cases"]
    for marker in ("perfect", "inverted", "all_ties", "some_ties", "near_perfect"):
        figure = check_auc(rows, "y", marker, expected["auc"][marker])
        assert bool(figure["reason"]) == (figure["low"] == figure["high"])
    assert "one case" in check_auc(rows, "one_positive", "some_ties", expected["auc"]["one_positive"])["reason"]
    one_class = pooled(run(long_ratings(rows, ["some_ties"], "one_class", scores=True), positive="1"))["auc"]
    assert (one_class["value"], one_class["reason"]) == (None, "Every case is 1.")
    for name, paired in expected["delong_paired"].items():
        check_paired(rows, "y", *(name.split("_vs_") if "_vs_" in name else ["some_ties"] * 2), paired)


def test_auc_of_age(r, table):
    rows = [row for row in table("upenn_gbm_one_year") if row["died_within_one_year"]]
    check_auc(rows, "died_within_one_year", "age", r["upenn_gbm"]["auc_age"])


def test_mcnemar(r):
    for expected in r["mcnemar"]["cases"].values():
        first, second = ("".join(np.repeat(list(calls), expected["table"])) for calls in ("yynn", "ynyn"))
        truth = "y" * len(first)
        result = run(answers("a", truth, first) + answers("b", truth, second))
        check_mcnemar(find_test(result, "a", "b", "accuracy"), expected)


def test_proportions(r):
    for case in r["proportions"]["cases"]:
        for method in (wilson, clopper_pearson):
            found = method(case["x"], case["n"])
            assert found == like(case[method.__name__], "low", "high") if case["n"] else np.isnan(found).all()


def test_holmquist(r, table):
    rows, expected = table("holmquist"), r["holmquist"]
    result = run(long_ratings(rows, "ABCDEFG"), order=list("12345"), resamples=2000)
    assert not result["has_truth"] and result["task"]["raters"] == result["task"]["comparisons"] == []
    check_fleiss(result, expected["fleiss"])
    assert result["task"]["agreement"]["mean_kappa"] == like(expected["mean_pairwise_cohen"], "kappa")
    pairs = {
        "_vs_".join("ABCDEFG"[int(p[k])] for k in ("first", "second")): p for p in result["task"]["agreement"]["pairs"]
    }
    for name, cohen in expected["cohen"].items():
        for weighting, key in KAPPAS.items():
            assert pairs[name][key]["value"] == like(cohen[weighting], "kappa")
            assert bounds(pairs[name][key]) == pytest.approx(bounds(pairs[name]["large_sample"][key]), abs=0.03)
        for prefix, key in (("", "kappa"), ("quadratic_", "kappa_quadratic")):
            keys = (prefix + part for part in ("kappa", "ci_low", "ci_high"))
            assert bounds(pairs[name]["large_sample"][key]) == like(cohen["intervals"], *keys)
    check_fleiss(run(long_ratings(rows, "AB")), expected["fleiss_two_raters"])
    binary = [{rater: str(int(grade) >= 3) for rater, grade in row.items()} for row in rows]
    check_fleiss(run(long_ratings(binary, "ABCDEFG")), expected["fleiss_binary"])


@pytest.mark.parametrize(
    ("name", "raters", "order"),
    [
        ("perfect", ["r1", "r1"], "1245"),
        ("both_constant", ["constant", "constant"], "1"),
        ("one_constant", ["r1", "constant"], "1245"),
        ("opposite", ["alternating", "opposite"], "12"),
        ("unused_category", ["r1", "r2"], "1245"),
        ("unused_category_full_scale", ["r1", "r2"], "12345"),
        ("missing", ["r1", "r2_missing"], "1245"),
    ],
)
def test_kappa_edge_cases(r, table, name, raters, order):
    (pair,) = run(long_ratings(table("kappa_edge_cases"), raters), order=list(order))["task"]["agreement"]["pairs"]
    for weighting, expected in r["kappa_edge_cases"][name].items():
        assert pair[KAPPAS[weighting]]["value"] == like(expected, "kappa")


def test_fleiss_edge_cases(r, table):
    rows, expected = table("kappa_edge_cases"), r["kappa_edge_cases"]
    check_fleiss(run(long_ratings(rows, ["constant"] * 3)), expected["fleiss_all_constant"])
    check_fleiss(run(long_ratings(rows, ["r1", "r2", "r2_missing"])), expected["fleiss_missing"])


def test_mitotic_figures(r, table):
    rows, expected = [row for row in table("mitotic_figures") if row["modality"] == "scanner.A"], r["mitotic_figures"]
    result = run(long_ratings(rows, list(expected["readers"]), "truth"), positive="1")
    for index, reader in enumerate(expected["readers"].values()):
        scores = pooled(result, index)
        assert scores["kappa"]["value"] == like(reader["kappa_with_truth"], "kappa")
        for rate in ("sensitivity", "specificity"):
            assert bounds(scores[rate])[1:] == like(reader[rate]["wilson"], "low", "high")
            assert (scores[rate]["value"], scores[rate]["n"]) == (
                reader[rate]["x"] / reader[rate]["n"],
                reader[rate]["n"],
            )
    check_mcnemar(find_test(result, "0", "1", "accuracy"), expected["mcnemar"]["reader1_vs_reader2"])
    check_mcnemar(find_test(result, "0", "4", "accuracy"), expected["mcnemar"]["reader1_vs_reader5"])
    check_fleiss(result, expected["fleiss"])
    rows = [row | {"votes": str(sum(int(row[f"reader{i}"]) for i in range(2, 6)))} for row in rows]
    check_auc(rows, "truth", "votes", expected["auc_votes"])
    check_paired(rows, "truth", "votes", "reader1", expected["delong_votes_vs_reader1"])
