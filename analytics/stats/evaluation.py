"""From ratings to every figure and test. `results.py` gives the shape of the answer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from analytics.stats.agreement import Peers, agreement
from analytics.stats.answers import Answers, answers_in
from analytics.stats.comparison import HOLM_FAMILY, FoldSizes, compare_raters, compare_sites
from analytics.stats.folds import Parts, by_fold, by_repeat
from analytics.stats.ratings import Rating, RatingsError, classes_in, reconcile
from analytics.stats.resampling import Resampler
from analytics.stats.results import Evaluation, LeftOut, RaterResult, View
from analytics.stats.scheme import Grouping, Scheme, collapse_repeats, regroup, scheme_for
from analytics.stats.scoring import decision_rule, score
from analytics.stats.sheet import Register, Sheet

__all__ = ["Grouping", "Scheme", "collapse_repeats", "evaluate", "scheme_for", "scored_ratings"]


def evaluate(
    ratings: Iterable[Rating],
    scheme: Scheme,
    *,
    seed: int = 0,
    resamples: int = 10_000,
    fold_sizes: FoldSizes | None = None,
    split_keys: Mapping[str, str] | None = None,
    common_cases: bool = False,
    peers: Peers | None = None,
    most_seconds: float = math.inf,
    on_answers: Callable[[Answers], None] | None = None,
) -> Evaluation:
    """Scores and compares the raters, for the task and each grouping. Without truth it reports agreement alone.

    `fold_sizes` maps (repeat, fold) to its numbers of training and test cases, for the corrected t test; by default
    a fold is taken to have trained on all other cases. Raters whose `split_keys` differ trained on different cases,
    so they get no such test, however alike their test folds. `common_cases` keeps only what every rater rated.
    Each set of `peers` gets a Fleiss' kappa of its own. `on_answers` gets what each view scored.
    """
    resampler = Resampler(seed, resamples, most_seconds)
    everything, kept, register = _admit(ratings, scheme, common_cases)
    raters = list(dict.fromkeys(r.rater for r in everything))
    has_truth = any(r.truth for r in kept)
    left_out = _left_out(everything, kept, "Not rated by every rater.")
    if has_truth:
        left_out += _left_out(kept, [r for r in kept if r.truth], "No truth, so it counts towards agreement only.")

    def view(name: str | None) -> View:
        rows, terms = (kept, scheme) if name is None else (regroup(kept, scheme.groupings[name]), scheme.grouped(name))
        rows_of = defaultdict(list)
        for r in rows:
            rows_of[r.rater].append(r)
        sheets, labelled, folds, results = {}, {}, {}, []
        for rater in filter(rows_of.__contains__, raters):
            collapsed = collapse_repeats(rows_of[rater])
            sheets[rater] = in_full = register.sheet(collapsed, terms.classes)
            if len(collapsed) < len(rows_of[rater]):
                in_full = register.sheet(rows_of[rater], terms.classes)
            if len(sheet := sheets[rater].labelled):
                labelled[rater], folds[rater] = sheet, by_fold(in_full.labelled)
                parts = folds[rater], by_repeat(in_full.labelled)
                results.append(_rater_result(rater, sheet, *parts, terms, register, resampler))
        if on_answers:
            on_answers(answers_in(name, sheets, register))
        return {
            "name": name,
            "classes": list(terms.classes),
            "positive": terms.positive,
            "ordered": terms.ordered,
            "raters": results,
            "comparisons": compare_raters(labelled, folds, terms, resampler, fold_sizes, split_keys),
            "agreement": agreement(sheets, terms.ordered, resampler, peers),
            "left_out": left_out + _left_out(kept, rows, "Its class is in none of the groups."),
        }

    # The matrices are small: more threads would only spin, and take a core from training.
    with threadpool_limits(1, "blas"):
        task, *groupings = map(view, (None, *scheme.groupings))
    return {
        "has_truth": has_truth,
        "cases": len({r.case_id for r in kept}),
        "raters": raters,
        "sites": register.sites if register.has_sites else [],
        "common_cases": common_cases,
        "seed": seed,
        "resamples": resamples,
        "holm_family": HOLM_FAMILY,
        "task": task,
        "groupings": groupings,
    }


def scored_ratings(
    ratings: Iterable[Rating], scheme: Scheme, grouping: str | None = None, *, common_cases: bool = False
) -> list[Rating]:
    """The rows that `evaluate` counts, regrouped and with repeats collapsed: a confusion cell's cases are here."""
    _, kept, _ = _admit(ratings, scheme, common_cases)
    return collapse_repeats(kept if grouping is None else regroup(kept, scheme.groupings[grouping]))


def _admit(ratings: Iterable[Rating], scheme: Scheme, common: bool) -> tuple[list[Rating], list[Rating], Register]:
    everything = reconcile(list(ratings))
    scheme.check_known(classes_in(everything), "The ratings' class")
    register = Register(everything)
    kept = everything = register.share_truths(everything)
    if common:
        items_of = defaultdict(set)
        for r in everything:
            items_of[r.rater].add(register.items[r.case_id, r.slide_id])
        shared = set.intersection(*items_of.values())
        if any(items != shared for items in items_of.values()):
            kept = [r for r in everything if register.items[r.case_id, r.slide_id] in shared]
        if not kept:
            raise RatingsError("No case was rated by every rater. Compare fewer raters, or each on their own cases.")
    return everything, kept, register


def _left_out(before: Sequence[Rating], after: Sequence[Rating], reason: str) -> list[LeftOut]:
    if len(before) == len(after):
        return []
    lost = {r.case_id for r in before} - {r.case_id for r in after}
    return [{"case_id": case_id, "reason": reason} for case_id in sorted(lost)]


def _rater_result(
    rater: str,
    sheet: Sheet,
    folds: Parts,
    repeats: Parts,
    scheme: Scheme,
    register: Register,
    resampler: Resampler,
) -> RaterResult:
    def at(site: int, parts: Parts) -> Parts:
        return {key: part[part.site == site] for key, part in parts.items()}

    rule, threshold = decision_rule(sheet, scheme.positive)
    return {
        "rater": rater,
        "rule": rule,
        "threshold": threshold,
        "pooled": score(sheet, scheme, resampler, None, folds, repeats),
        "sites": [
            score(
                sheet[sheet.site == site], scheme, resampler, register.sites[site], at(site, folds), at(site, repeats)
            )
            for site in (np.unique(sheet.site).tolist() if register.has_sites else [])
        ],
        "site_comparisons": compare_sites(sheet, register.sites, scheme.positive),
    }
