"""What the two patch classifiers tell apart, worked out from training cases alone. Imports no torch."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slides.imaging.annotations_found import class_parts
from training.learning.subtask.settings import SubtaskSettings

Kind = Literal["cell", "risk"]
KINDS: tuple[Kind, ...] = ("cell", "risk")
TITLES = {"cell": "Cell type", "risk": "Risk"}

RISKY = re.compile(r"\b(risk|grad(e|ing))\b", re.IGNORECASE)
_HIGH = re.compile(r"\bhigh", re.IGNORECASE)
_NOT_TUMOUR = re.compile(
    r"^(no[nt]?[\W_]*(tumou?r|neoplas|cancer|lesion)|normal|benign|healthy|negative|strom|immune|inflamm|necro"
    r"|blood|bleed|ha?emorrhag|background|art[ei]fact|ignore|other$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Axis:
    classes: list[str]
    marked: list[str]  # those that count as tumour, or as high risk
    source: str  # of its labels, in words

    @property
    def mask(self) -> np.ndarray:
        return np.isin(self.classes, self.marked)


def region_classes(kind: Kind, settings: SubtaskSettings, drawn: Iterable[str]) -> list[str]:
    """The axis's classes, given those of the regions. A region called "Astrocytic: High risk" lies on both axes."""
    if chosen := settings.cell_classes if kind == "cell" else settings.risk_classes:
        return _distinct(chosen)
    found = []
    for parts in map(class_parts, set(drawn)):
        risks = [
            part
            for part in parts
            if not among([part], settings.cell_classes)
            and (among([part], settings.risk_classes) if settings.risk_classes else RISKY.search(part))
        ]
        rest = [part for part in parts if part not in risks]
        found += risks[:1] if kind == "risk" else rest[:1] if risks else [": ".join(parts)]
    return _distinct(found)


def named_like_normal(name: str) -> bool:
    return bool(_NOT_TUMOUR.search(name))


def tumour_classes(classes: Sequence[str], settings: SubtaskSettings) -> list[str]:
    others = among(classes, settings.non_tumour) if settings.non_tumour else list(filter(named_like_normal, classes))
    return [name for name in classes if name not in others]


def high_classes(classes: Sequence[str], settings: SubtaskSettings, positive: str, ordered: bool) -> list[str]:
    """With nothing else to go by, any tumour is high risk."""
    if settings.high_risk:
        return among(classes, settings.high_risk)
    clues = list(filter(_HIGH.search, classes)), among(classes, [positive]), list(classes[-1:]) * ordered
    return next(filter(None, clues), tumour_classes(classes, settings) or list(classes))


def among(names: Iterable[str], wanted: Collection[str]) -> list[str]:
    folded = {name.casefold() for name in wanted}
    return [name for name in names if name.casefold() in folded]


def _distinct(names: Iterable[str]) -> list[str]:
    return sorted({name.casefold(): name for name in sorted(names) if name}.values(), key=str.casefold)
