"""Rater against rater on the same cases, and site against site for one rater."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from analytics.stats.agreement import NOTHING_SHARED
from analytics.stats.folds import Parts, accuracy_of
from analytics.stats.kappa import POWERS, margins_by_case
from analytics.stats.resampling import Resampler
from analytics.stats.results import Comparison, Difference, finite, undefined
from analytics.stats.roc import sheet_auc
from analytics.stats.scheme import Scheme
from analytics.stats.scoring import calls
from analytics.stats.sheet import Sheet, shared_rows
from analytics.stats.significance import (
    Outcome,
    corrected_t,
    holm,
    kappa_permutation,
    mcnemar,
    paired_delong,
    unpaired_score,
)

FoldSizes = Mapping[tuple[int, int], tuple[int, int]]  # (repeat, fold): (training cases, test cases)

HOLM_FAMILY = (
    "Holm's adjustment covers every test between raters, or all of one rater's comparisons of sites, separately for "
    "the task and each grouping. p_holm_figure covers only one figure's tests, for a figure named in advance."
)
MAX_SITES_IN_PAIRS = 6
OTHER_SITES = "All other sites"


def compare_raters(
    sheets: Mapping[str, Sheet],
    folds: Mapping[str, Parts],
    scheme: Scheme,
    resampler: Resampler,
    fold_sizes: FoldSizes | None,
    split_keys: Mapping[str, str] | None = None,
) -> list[Comparison]:
    comparisons: list[Comparison] = []
    for a, b in combinations(sheets, 2):
        first, second = shared_rows(sheets[a], sheets[b])
        tests: list[Difference] = []
        if n := first.cases.count:
            tests += _paired_tests(first, second, scheme, resampler)
        if n and (not split_keys or split_keys.get(a) == split_keys.get(b)):
            tests += _fold_tests(folds[a], folds[b], scheme.positive, n, fold_sizes)
        reason = None if n else NOTHING_SHARED
        comparisons.append({"first": a, "second": b, "cases": n, "tests": tests, "reason": reason})
    return _adjust(comparisons)


def compare_sites(sheet: Sheet, site_names: list[str], positive: str | None) -> list[Comparison]:
    """Every pair of a few sites. With many, pairs would be too many to read, so each faces all the others."""
    if sheet.scores is None:
        return []
    sites = np.unique(sheet.site).tolist()
    aucs = {site: sheet_auc(sheet[sheet.site == site], positive) for site in sites}
    if len(sites) <= MAX_SITES_IN_PAIRS:
        outcomes = ((a, site_names[b], unpaired_score(aucs[a], aucs[b])) for a, b in combinations(sites, 2))
    else:
        outcomes = (
            (a, OTHER_SITES, unpaired_score(aucs[a], sheet_auc(sheet[sheet.site != a], positive))) for a in sites
        )
    return _adjust(
        [
            {
                "first": site_names[site],
                "second": other,
                "cases": outcome.difference["n"],
                "tests": [_test("auc", positive, outcome)],
                "reason": None,
            }
            for site, other, outcome in outcomes
        ]
    )


def _paired_tests(first: Sheet, second: Sheet, scheme: Scheme, resampler: Resampler) -> Iterator[Difference]:
    cases, truth = first.cases, first.truth
    in_turn = scheme.classes if scheme.positive is None else (scheme.positive,)
    if first.scores is not None and second.scores is not None:
        for name in (scheme.positive, *(in_turn if len(in_turn) > 2 else ())):
            yield _test("auc", name, paired_delong(sheet_auc(first, name), sheet_auc(second, name)))

    def on_rows(among: np.ndarray, first_right: np.ndarray, second_right: np.ndarray, if_none: str) -> Outcome:
        sizes = cases.sum(among)
        if not among.any():
            return Outcome("exact McNemar", np.nan, np.nan, undefined(0, if_none))
        return mcnemar(*(cases.sum(rows & among)[sizes > 0] for rows in (first_right, second_right, among)))

    everything = np.ones(len(first), bool)
    yield _test("accuracy", None, on_rows(everything, first.predicted == truth, second.predicted == truth, ""))
    for name in in_turn:
        index = scheme.classes.index(name)
        (called_a, cleared_a), (called_b, cleared_b) = calls(first, index), calls(second, index)
        yield _test("sensitivity", name, on_rows(truth == index, called_a, called_b, f"No case is {name}."))
        yield _test("specificity", name, on_rows(truth != index, cleared_a, cleared_b, f"Every case is {name}."))

    powers = POWERS if scheme.ordered else {"kappa": POWERS["kappa"]}
    a, b = (margins_by_case(cases, truth, sheet.predicted, len(scheme.classes)) for sheet in (first, second))
    for metric, outcome in zip(powers, kappa_permutation(a, b, list(powers.values()), resampler), strict=True):
        yield _test(metric, None, outcome)


def _fold_tests(
    first: Parts, second: Parts, positive: str | None, cases: int, sizes: FoldSizes | None
) -> Iterator[Difference]:
    if len(first) < 2 or first.keys() != second.keys():
        return
    if not all(np.array_equal(first[key].item, second[key].item) for key in first):
        return
    if sizes is None:
        sizes = {key: (cases - sheet.cases.count, sheet.cases.count) for key, sheet in first.items()}
    if missing := first.keys() - sizes.keys():
        raise ValueError(f"fold_sizes lacks the repeat and fold {min(missing)}. Give the sizes of every fold.")
    training, test = np.sum([sizes[key] for key in first], axis=0)
    if not training:  # Every fold tests the same cases, and nothing says how many were trained on.
        return
    if all(sheet.scores is not None for parts in (first, second) for sheet in parts.values()):
        a, b = (np.array([sheet_auc(sheet, positive).value for sheet in parts.values()]) for parts in (first, second))
        yield _test("fold_auc", positive, corrected_t(a, b, test / training, cases))
    a, b = (np.array([accuracy_of(sheet) for sheet in parts.values()]) for parts in (first, second))
    yield _test("fold_accuracy", None, corrected_t(a, b, test / training, cases))


def _test(metric: str, positive: str | None, outcome: Outcome) -> Difference:
    return {
        "metric": metric,
        "positive": positive,
        "method": outcome.method,
        "first": finite(outcome.first),
        "second": finite(outcome.second),
        "difference": outcome.difference,
        "statistic": finite(outcome.statistic),
        "p": finite(outcome.p),
        "p_holm": None,
        "p_holm_figure": None,
        "family_size": 0,
        "details": {name: finite(value) for name, value in outcome.details.items()},
    }


def _adjust(comparisons: list[Comparison]) -> list[Comparison]:
    def adjusted(family: list[Difference]) -> Iterator[tuple[Difference, float]]:
        return zip(family, holm([test["p"] or 0.0 for test in family]), strict=True)

    tests = [test for comparison in comparisons for test in comparison["tests"] if test["p"] is not None]
    by_figure = defaultdict(list)
    for test, p in adjusted(tests):
        test["p_holm"], test["family_size"] = p, len(tests)
        by_figure[test["metric"], test["positive"]].append(test)
    for family in by_figure.values():
        for test, p in adjusted(family):
            test["p_holm_figure"] = p
    return comparisons
