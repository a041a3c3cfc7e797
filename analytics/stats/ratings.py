"""The ratings table: a model's prediction or a reader's answer, one to a row."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

MAX_CLASSES = 100
MAX_RATERS = 50
MAX_SITES = 200
MAX_FOLDS = 2_000

REQUIRED_COLUMNS = ("case_id", "rater", "predicted")
COLUMNS = ("case_id", "slide_id", "site", "rater", "repeat", "fold", "truth", "predicted")
# How R, pandas and Excel write an empty cell.
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>"})
# As a truth these are no class, unless some rater answers so too. As an answer they are a wrong one.
_NO_TRUTH = re.compile(r"[?-]+|null|missing|unknown|pending|\[?not (available|applicable|known|reported)\]?")
_FAILED_FORMULA = re.compile(r"#(value!|ref!|div/0!|name\?|num!)")
# Probabilities printed to two decimals are each off by up to this much.
_ROUNDING = 0.00501


class RatingsError(ValueError):
    """Ratings that cannot be scored as they stand."""


@dataclass(frozen=True, slots=True)
class Rating:
    """`probabilities` holds every class or, in a task of two classes, one class's score on any scale."""

    case_id: str
    rater: str
    predicted: str
    truth: str | None = None
    slide_id: str = ""
    site: str = ""
    repeat: int = 1
    fold: int | None = None
    probabilities: Mapping[str, float] | None = None


@lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """What two spellings of one name share: `Low_grade ` and `low grade.`, or `1.0` and `1`."""
    key = " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split()).rstrip(". ")
    number = re.fullmatch(r"(-?\d+)[.,](\d+)", key)
    if number:
        return f"{number[1]}.{number[2]}" if number[2].strip("0") else number[1]
    return key


def classes_in(ratings: Iterable[Rating]) -> set[str]:
    names = set[str | None]().union(*{(r.predicted, r.truth, *(r.probabilities or ())) for r in ratings})
    return {name for name in names if name is not None}


def ratings_to_rows(ratings: Iterable[Rating], classes: Sequence[str]) -> list[dict[str, str | float]]:
    """Rows for `ratings.csv`, with "" for what is absent."""
    return [
        {column: "" if (value := getattr(rating, column)) is None else value for column in COLUMNS}
        | {f"p_{name}": float(given[name]) if name in given else "" for name in classes}
        for rating in ratings
        for given in [rating.probabilities or {}]
    ]


def ratings_from_rows(rows: Sequence[Mapping[str, str]], row_numbers: Sequence[int] | None = None) -> list[Rating]:
    """Reads rows of text. Errors name rows by `row_numbers`, or else as if the header were row 1."""
    if not rows:
        raise RatingsError("The table has no rows. Give one row for each case and rater.")
    parser = _RowParser(dict.fromkeys(header for row in rows for header in row))
    parser.learn_classes(rows)
    ratings, numbers = [], []
    for number, row in zip(range(2, len(rows) + 2) if row_numbers is None else row_numbers, rows, strict=True):
        try:
            rating = parser.parse(row)
        except RatingsError as error:
            raise RatingsError(f"Row {number}: {error}") from None
        if rating:
            ratings.append(rating)
            numbers.append(number)
    return reconcile(ratings, numbers)


def reconcile(ratings: Sequence[Rating], row_numbers: Sequence[int] | None = None) -> list[Rating]:
    """Refuses ratings that contradict each other, shares out truths and sites, and drops missing answers."""
    numbers = range(1, len(ratings) + 1) if row_numbers is None else row_numbers
    rated: dict[tuple[str, str, str, int], int] = {}
    truths: dict[tuple[str, str], tuple[str, int]] = {}
    sites: dict[str, tuple[str, int]] = {}
    for number, r in zip(numbers, ratings, strict=True):
        if r.predicted:
            key = (r.case_id, r.slide_id, r.rater, r.repeat)
            if key in rated:
                raise RatingsError(
                    f"Row {number}: {r.rater} already rated case {r.case_id} in row {rated[key]}. "
                    "Remove one row, or tell them apart in a slide_id or repeat column."
                )
            rated[key] = number
        if r.truth and (first := truths.setdefault((r.case_id, r.slide_id), (r.truth, number)))[0] != r.truth:
            raise _contradiction(number, r.case_id, "truth", r.truth, *first)
        if r.site and (first := sites.setdefault(r.case_id, (r.site, number)))[0] != r.site:
            raise _contradiction(number, r.case_id, "site", r.site, *first)
        if r.probabilities and not all(map(math.isfinite, r.probabilities.values())):
            raise RatingsError(f"Row {number}: case {r.case_id} has a probability that is not a finite number.")
    answered = []
    for r in ratings:
        if r.predicted and r.truth and r.site:
            answered.append(r)
        elif r.predicted:
            truth, site = truths.get((r.case_id, r.slide_id), (None,))[0], sites.get(r.case_id, ("",))[0]
            answered.append(r if (truth, site) == (r.truth, r.site) else replace(r, truth=truth, site=site))
    if not answered:
        raise RatingsError("There is nothing to score. Fill in the predicted column.")
    check_limit("classes", len(classes_in(answered)), MAX_CLASSES)
    check_limit("raters", len({r.rater for r in answered}), MAX_RATERS)
    check_limit("sites", len({r.site for r in answered}), MAX_SITES)
    check_limit("folds over all repeats", len({(r.repeat, r.fold) for r in answered}), MAX_FOLDS)
    return answered


def _contradiction(number: int, case_id: str, column: str, value: str, earlier: str, row: int) -> RatingsError:
    return RatingsError(
        f"Row {number}: case {case_id} has the {column} '{value}', but '{earlier}' in row {row}. "
        "Correct one, or give different patients different ids."
    )


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise RatingsError(f"There are {count:,} {what}; the limit is {limit:,}. Check that no columns are swapped.")


class _RowParser:
    def __init__(self, headers: Iterable[str]) -> None:
        self.headers: dict[str, str] = {}
        self.score_headers: dict[str, str] = {}
        for header in headers:
            key = name_key(header)
            column = key.replace(" ", "_").replace("-", "_")
            if key.startswith("p "):
                found, column = self.score_headers, name_key(key[2:])
            elif column in COLUMNS:
                found = self.headers
            else:
                continue
            if found.setdefault(column, header) != header:
                raise RatingsError(f"The columns '{found[column]}' and '{header}' mean the same. Remove one.")
        if missing := [column for column in REQUIRED_COLUMNS if column not in self.headers]:
            raise RatingsError(
                f"The table has no {' or '.join(missing)} column. It needs case_id, rater and predicted, "
                "with one row for each case and rater."
            )
        self.classes: dict[str, str] = {}
        self.spellings: dict[str, dict[str, str]] = {"rater": {}, "site": {}, "case_id": {}}

    def learn_classes(self, rows: Sequence[Mapping[str, str]]) -> None:
        """A class is shown as the truth column first spells it."""
        truths, answers = (self._classes_of(rows, column) for column in ("truth", "predicted"))
        if failed := next(filter(_FAILED_FORMULA.fullmatch, (*truths, *answers)), ""):
            raise RatingsError(f"A truth or answer is {failed.upper()}. Correct its formula, or leave the cell empty.")
        given = answers.keys() | self.score_headers.keys()
        truths = {key: name for key, name in truths.items() if key in given or not _NO_TRUTH.fullmatch(key)}
        self.classes = answers | truths
        check_limit("classes", len(self.classes.keys() | self.score_headers.keys()), MAX_CLASSES)
        if len(truths) > 1 and len(answers) > 1 and not truths.keys() & answers.keys():
            raise RatingsError(
                f"No predicted class (such as '{min(answers.values())}') occurs in the truth column "
                f"({', '.join(truths.values())}). Use the same names in both."
            )
        unscored = [name for key, name in self.classes.items() if key not in self.score_headers]
        for key, header in self.score_headers.items():
            if key not in self.classes and unscored and len(self.classes) > 1:
                raise RatingsError(
                    f"The column '{header}' names no class. Rename it (as p_{unscored[0]}) or remove it."
                )
            self.classes.setdefault(key, header.strip()[2:].strip())

    def _classes_of(self, rows: Sequence[Mapping[str, str]], column: str) -> dict[str, str]:
        classes: dict[str, str] = {}
        for text in dict.fromkeys(self._text(row, column) for row in rows):
            key = name_key(text)
            if key not in _BLANKS or key in self.score_headers:
                classes.setdefault(key, key if re.fullmatch(r"-?[\d.]+", key) else " ".join(text.split()))
        return classes

    def parse(self, row: Mapping[str, str]) -> Rating | None:
        """None for an empty row. A missing answer comes back as "", since its row may hold the case's truth."""
        case_id, rater = self._spelling(row, "case_id"), self._spelling(row, "rater")
        predicted = self.classes.get(name_key(self._text(row, "predicted")), "")
        if not (case_id and rater) and predicted:
            raise RatingsError(f"the {'rater' if case_id else 'case_id'} is empty. Fill it in on every row.")
        if not case_id:
            return None
        repeat = self._whole_number(row, "repeat")
        return Rating(
            case_id=case_id,
            rater=rater,
            predicted=predicted,
            truth=self.classes.get(name_key(self._text(row, "truth"))),
            slide_id=self._text(row, "slide_id"),
            site=self._spelling(row, "site"),
            repeat=1 if repeat is None else repeat,
            fold=self._whole_number(row, "fold"),
            probabilities=self._probabilities(row) if predicted else None,
        )

    def _text(self, row: Mapping[str, str], column: str) -> str:
        return (row.get(self.headers[column]) or "").strip() if column in self.headers else ""

    def _spelling(self, row: Mapping[str, str], column: str) -> str:
        text = " ".join(self._text(row, column).split())
        return self.spellings[column].setdefault(text.casefold().removesuffix("."), text)

    def _whole_number(self, row: Mapping[str, str], column: str) -> int | None:
        text = self._text(row, column)
        number = _number(text, column)
        if number is not None and not (number.is_integer() and 0 <= number < 1e9):
            raise RatingsError(f"{column} is '{text}'. Give a whole number such as 1.")
        return None if number is None else int(number)

    def _probabilities(self, row: Mapping[str, str]) -> dict[str, float] | None:
        given = {
            self.classes[key]: number
            for key, header in self.score_headers.items()
            if (number := _number(row.get(header) or "", header)) is not None
        }
        if not given or (len(given) == 1 and len(self.classes) <= 2):
            return given or None
        if len(given) == 1 or abs(sum(given.values()) - 1) > _ROUNDING * len(given) or min(given.values()) < 0:
            raise RatingsError(
                f"the p_ columns add up to {sum(given.values()):g}. Give each of {', '.join(self.classes.values())} "
                "a probability from 0 to 1, adding up to 1; a lone score column needs exactly two classes."
            )
        return given


def _number(text: str, column: str) -> float | None:
    text = text.strip()
    if text.casefold() in _BLANKS:
        return None
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise RatingsError(f"{column} is '{text}', which is not a number. Correct it or leave it empty.")
    return number / 100 if text.endswith("%") else number
