"""What a column's cells mean: which are missing, which are one class, and whether it holds labels at all."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

MAX_GUESSED_CLASSES = 60

_MISSING = re.compile(
    r"\[?(#?n[/.]?a\.?|<na>|nan|nat|null|missing|unknown|discrepancy|[?.]|[-–—]+|#(value!|ref!|div/0!|name\?|num!)"
    r"|not[ _](available|applicable|evaluated|reported|known|done|assessed)|'--|)\]?"
)
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0+|,0)")
_NUMBER = re.compile(r"[<>~$€£+-]? ?[\d.,' ]*\d(e[+-]?\d+)? ?(%|[cmµu]m|[mk]?g|ml)?", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}|\d{1,2}:\d\d|\d{4}-\d\d$"
    r"|(\d{1,2}\w{0,2}[ .-]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ .,-]+\d",
    re.IGNORECASE,
)
_NOT_LABELS = {"age", "date", "dob", "year", "days", "months", "time", "count", "comment", "comments", "note", "notes"}
_NOT_LABELS |= {"remarks", "fold", "split", "index", "unnamed"}
_LABELS = {"label", "class", "diagnosis", "subtype", "grade", "stage", "target"}
_NEGATIVE_OF = {
    "positive": ("negative",),
    "pos": ("neg",),
    "+": ("-",),
    "yes": ("no",),
    "y": ("n",),
    "1": ("0",),
    "true": ("false",),
    "present": ("absent",),
    "abnormal": ("normal",),
    "malignant": ("benign", "normal"),
    **dict.fromkeys(("tumour", "tumor", "cancer"), ("normal", "benign")),
    **dict.fromkeys(("mutant", "mutated", "mut"), ("wildtype", "wild-type", "wild type", "wt")),
}


def words_in(column: str) -> list[str]:
    """Of `patient_id`, `Patient ID` and `PatientID` alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold())


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.casefold()))


def class_key(value: str) -> str:
    """Equal for spellings of one class."""
    return "".join(_plain(without_full_stop(value)).casefold().split())


def without_full_stop(value: str) -> str:
    return value[:-1] if value.endswith(".") and value[-2:-1].isalnum() else value


def usual_spellings(
    values: Iterable[str], known: Iterable[str] = (), key: Callable[[str], str] = str.casefold
) -> dict[str, str]:
    """Each value's one spelling: the known one, or else the commonest."""
    known = dict.fromkeys(known)
    usual = {key(name): name for name in known}
    return {
        value: value if value in known else usual.setdefault(key(value), value)
        for value, _ in Counter(values).most_common()
    }


def classes_of(cells: Iterable[str], known: Collection[str] = ()) -> dict[str, str]:
    """Each distinct cell's class. Cells that mean "missing" are left out."""
    counts = Counter(cells)
    signs = any(value.startswith("+") for value in (*counts, *known))
    real = [
        cell for cell, _ in counts.most_common() if cell in known or (signs and cell == "-") or not is_missing(cell)
    ]
    usual = usual_spellings(map(_plain, real), known, class_key)
    return {cell: cell if cell in known else usual[_plain(cell)] for cell in real}


def looks_like_labels(column: str, counts: Mapping[str, int]) -> bool:
    """`counts` is the number of cases per class."""
    words, cases = set(words_in(column)), sum(counts.values())
    if not 2 <= len(counts) <= MAX_GUESSED_CLASSES or (words & _NOT_LABELS and not words & {"group", "category"}):
        return False
    # Values that hardly repeat are ids or free text, unless the table is small or the name says otherwise.
    few = 0 if words & {"id", "barcode", "name", "column"} else MAX_GUESSED_CLASSES if words & _LABELS else 5
    if len(counts) > max(few, cases / 2):
        return False
    if 2 * sum(bool(_DATE.match(name)) for name in counts) > len(counts):
        return False
    if 2 * len(numbers := [name for name in counts if _NUMBER.fullmatch(name)]) > len(counts):
        # Grades and class codes are small whole numbers.
        return all(re.fullmatch(r"-?\d{1,2}", name) and int(name) <= max(10, len(counts)) for name in numbers)
    return True


def obvious_positive(classes: Collection[str]) -> str:
    if len(classes) == 2:
        for name, other in (tuple(classes), tuple(classes)[::-1]):
            name_key, other_key = name.casefold(), other.casefold()
            negated = class_key(other).replace("-", "").replace("_", "") in (f"{no}{name_key}" for no in ("no", "non"))
            if negated or other_key in _NEGATIVE_OF.get(name_key, ()):
                return name
    return ""


def in_natural_order(classes: Iterable[str]) -> list[str]:
    """G2 before G10."""
    return sorted(classes, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold()), name))


def _plain(value: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(value)
    return whole[1] if whole else value
