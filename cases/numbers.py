"""Numbers as people type them: 52,16 and 1,204.5, 80% and 65 years, >89 and −3."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cases.classes import is_missing

LARGEST = 1e100  # beyond it squares overflow, and no measurement gets there

_TYPED = re.compile(
    r"(?:[<>≤≥~≈]=? ?)?(?P<opens>\()?(?P<sign>[-−–+]?) ?[$€£]? ?"
    r"(?P<digits>[\d.,](?:[\d.,]|['’ ](?=\d{3}))*)(?P<power>e[-−+]?\d{1,3})?(?P<trailing>-?)(?(opens)\))\+?"
    r"(?P<unit> ?[%°$€£]| [^\W\d][\w/ ]{0,15}|y|yrs?|years?|[cmµμ]m|[mk]?g|ml)?"
)
_WRITTEN = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}'’ ]\d{{3}})+)([{mark}]\d*)?")
    for mark, other in ((".", ","), (",", "."))
}
_NO_NUMBER = re.compile(r"none|nil|nd|n\.d\.|[-+]?(inf(inity)?|nan(\(ind\))?)|[-+]?1\.#(inf|ind|qnan)\d*")


class Number(NamedTuple):
    value: float
    unit: str = ""


def lacks_number(cell: str) -> bool:
    """Among numbers, "none" and "inf" mean a gap too."""
    return is_missing(cell) or bool(_NO_NUMBER.fullmatch(cell.casefold()))


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that more of the cells need. Where none says, as with 1,204 alone, it is the point."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if ("." in cell or "," in cell) and (match := _TYPED.fullmatch(cell.casefold())):
            fitting = [mark for mark, pattern in _WRITTEN.items() if pattern.fullmatch(match["digits"])]
            votes.update(fitting if len(fitting) == 1 else ())
    return "," if votes[","] > votes["."] else "."


def number_in(cell: str, mark: str = ".") -> Number | None:
    """`mark` decides only what could be read both ways. A bound, such as >89, is taken as its limit."""
    if cell.isdecimal() and len(cell) < 100:
        return Number(float(cell))
    if not (match := _TYPED.fullmatch(cell.casefold())) or not re.search(r"\d", digits := match["digits"]):
        return None
    if not (fitting := [each for each in (mark, *_WRITTEN) if _WRITTEN[each].fullmatch(digits)]):
        return None
    plain = re.sub(rf"[^\d{fitting[0]}]", "", digits).replace(",", ".")
    value = float(plain + (match["power"] or "").replace("−", "-"))
    negative = match["sign"] not in ("", "+") or match["opens"] or match["trailing"]
    unit = re.sub(r"^(y|yrs?|years?)( old)?$", "year", (match["unit"] or "").strip()).removesuffix("s")
    return Number(-value if negative else value, unit) if value <= LARGEST else None
