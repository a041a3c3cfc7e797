"""Every rater's answer for every case, as scored, in columns that are valid JSON as they are."""

from collections.abc import Mapping
from typing import NamedTuple, TypedDict

import numpy as np

from analytics.stats.scheme import OUTSIDE
from analytics.stats.sheet import NO_TRUTH, Register, Sheet


class Answers(TypedDict):
    """A column has a place for each case, or slide. Numbers are places in `sites` or `classes`, where None is last."""

    grouping: str | None
    classes: list[str | None]
    sites: list[str]
    case_id: list[str]
    slide_id: list[str]
    site: list[int]
    truth: list[int]
    raters: dict[str, list[int]]


class Pair(NamedTuple):
    case_id: str
    slide_id: str
    site: str
    truth: str | None
    first: str
    second: str


def answers_in(grouping: str | None, sheets: Mapping[str, Sheet], register: Register) -> Answers:
    """The sheets have their repeats collapsed."""
    site, truth, *given = np.full((2 + len(sheets), len(register.items)), NO_TRUTH)
    for sheet, own in zip(sheets.values(), given, strict=True):
        site[sheet.item], truth[sheet.item], own[sheet.item] = sheet.site, sheet.truth, sheet.predicted
    return {
        "grouping": grouping,
        "classes": next(([*sheet.classes, OUTSIDE, None] for sheet in sheets.values()), []),
        "sites": register.sites if register.has_sites else [""],
        "case_id": [case for case, _ in register.items],
        "slide_id": [slide for _, slide in register.items],
        "site": site.tolist(),
        "truth": truth.tolist(),
        "raters": {rater: own.tolist() for rater, own in zip(sheets, given, strict=True)},
    }


def pairs_in(answers: Answers, first: str, second: str) -> list[Pair]:
    """For each case or slide that both rated."""
    classes, sites, given = answers["classes"], answers["sites"], answers["raters"]
    if first not in given or second not in given:
        return []
    rows = zip(
        answers["case_id"],
        answers["slide_id"],
        answers["site"],
        answers["truth"],
        given[first],
        given[second],
        strict=True,
    )
    return [
        Pair(case, slide, sites[site], classes[truth], one, other)
        for case, slide, site, truth, a, b in rows
        if (one := classes[a]) and (other := classes[b])
    ]
