"""One rater's ratings as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from analytics.stats.ratings import Rating, RatingsError
from analytics.stats.scheme import OUTSIDE, natural_order

NO_SITE = "(no site)"
NO_TRUTH = NO_FOLD = -1


class Cases:
    """Which case each row belongs to. Variances are taken over sums by case, so a case is always the unit."""

    def __init__(self, ids: np.ndarray) -> None:
        distinct, self.index = np.unique(ids, return_inverse=True)
        self.count = len(distinct)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.index, weights=values, minlength=self.count)

    def tally(self, labels: np.ndarray, size: int, where: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How often each case has each label, as (case, label)."""
        cells = (self.index * size + labels)[where]
        return np.bincount(cells, minlength=self.count * size).reshape(self.count, size)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.index, minlength=self.count)


@dataclass(frozen=True)
class Sheet:
    """Rows are sorted by repeat and item (a case, or a slide). Classes are indices; one past the last is OUTSIDE."""

    classes: tuple[str, ...]
    item: np.ndarray
    case: np.ndarray
    site: np.ndarray
    repeat: np.ndarray
    fold: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray | None  # (row, class)
    why_no_probabilities: str | None

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: np.ndarray) -> "Sheet":
        columns = ("item", "case", "site", "repeat", "fold", "truth", "predicted", "scores")
        return replace(self, **{name: array[rows] for name in columns if (array := getattr(self, name)) is not None})

    @cached_property
    def cases(self) -> Cases:
        return Cases(self.case)

    @property
    def labelled(self) -> "Sheet":
        return self[self.truth != NO_TRUTH]


def shared_rows(first: Sheet, second: Sheet) -> tuple[Sheet, Sheet]:
    _, in_first, in_second = np.intersect1d(first.item, second.item, assume_unique=True, return_indices=True)
    return first[in_first], second[in_second]


class Register:
    """Numbers cases, items and sites alike for all raters, whatever the order of the rows."""

    def __init__(self, ratings: Sequence[Rating]) -> None:
        self.sites = sorted({r.site or NO_SITE for r in ratings}, key=natural_order)
        self.has_sites = self.sites != [NO_SITE]
        self._sites = {name: i for i, name in enumerate(self.sites)}
        self.cases = {case_id: i for i, case_id in enumerate(sorted({r.case_id for r in ratings}))}
        self.items = {item: i for i, item in enumerate(sorted({(r.case_id, r.slide_id) for r in ratings}))}
        self._pair_cases_with_their_only_slide(ratings)

    def _pair_cases_with_their_only_slide(self, ratings: Sequence[Rating]) -> None:
        """A model may score a case where a reader read its one slide. That is one item."""
        if len(self.items) == len(self.cases):
            return
        slides: dict[str, list[str]] = {}
        for case_id, slide_id in self.items:
            slides.setdefault(case_id, []).append(slide_id)
        candidates = {case_id: ids[1] for case_id, ids in slides.items() if len(ids) == 2 and not ids[0]}
        seen: dict[str, set[tuple[str, str, str | None]]] = {case_id: set() for case_id in candidates}
        for r in ratings:
            if r.case_id in seen:
                seen[r.case_id].add((r.rater, r.slide_id, r.truth))
        for case_id, rows in seen.items():
            if len({truth for *_, truth in rows} - {None}) <= 1 and len({rater for rater, *_ in rows}) == len(rows):
                self.items[case_id, ""] = self.items[case_id, candidates[case_id]]

    def share_truths(self, ratings: Sequence[Rating]) -> list[Rating]:
        """Gives a case and its only slide the truth that either has."""
        if all(r.truth for r in ratings):
            return list(ratings)
        truths = {self.items[r.case_id, r.slide_id]: r.truth for r in ratings if r.truth}
        return [
            replace(r, truth=truth) if not r.truth and (truth := truths.get(self.items[r.case_id, r.slide_id])) else r
            for r in ratings
        ]

    def sheet(self, ratings: Sequence[Rating], classes: tuple[str, ...]) -> Sheet:
        codes = {None: NO_TRUTH, OUTSIDE: len(classes)} | {name: i for i, name in enumerate(classes)}
        rows = [
            (
                self.items[r.case_id, r.slide_id],
                self.cases[r.case_id],
                self._sites[r.site or NO_SITE],
                r.repeat,
                NO_FOLD if r.fold is None else r.fold,
                codes[r.truth],
                codes[r.predicted],
            )
            for r in ratings
        ]
        item, case, site, repeat, fold, truth, predicted = np.array(rows, dtype=np.int64).reshape(-1, 7).T
        sheet = Sheet(classes, item, case, site, repeat, fold, truth, predicted, *_scores(ratings, classes))
        return sheet[np.lexsort((item, repeat))]


def _scores(ratings: Sequence[Rating], classes: tuple[str, ...]) -> tuple[np.ndarray | None, str | None]:
    given = [r.probabilities for r in ratings if r.probabilities]
    if not given:
        return None, "The rater gave no probabilities."
    if len(given) < len(ratings):
        return None, f"{len(ratings) - len(given):,} of the rater's {len(ratings):,} ratings have no probabilities."
    lone = {name for p in given if len(p) == 1 for name in p}
    if not lone:
        return np.array([[p.get(name, 0.0) for name in classes] for p in given], dtype=float), None
    scored = min(lone)
    if len(classes) > 2 or not all(scored in p for p in given):
        raise RatingsError(
            f"{ratings[0].rater} has ratings with p_{scored} alone. A lone score needs exactly two classes and the "
            "same column throughout; otherwise give every class a probability."
        )
    scores = np.outer([p[scored] for p in given], [1.0 if name == scored else -1.0 for name in classes])
    return scores, f"A lone p_{scored} column is read as a score. Give both classes a probability."
