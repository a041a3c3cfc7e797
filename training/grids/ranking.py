"""The one table of a grid whose rows are tested against the best."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from analytics.exhibits import P_VALUE, SPREAD, TEXT, Kind, Shown, Table, decimal
from analytics.stats.against_best import FIGURES, Ranking, against_best
from cases.derived import derived
from training import findings, results
from training.comparing import folds_of
from training.models import Experiment

TITLE = "Table 1"


def _with_test(cell: Any) -> Shown:
    text = decimal(cell["mean"]) + ("" if cell["sd"] is None else f" ({decimal(cell['sd'])})")
    p, adjusted = (P_VALUE.show(cell[key]).text for key in ("p", "p_holm"))
    return Shown(text, "" if cell["p"] is None else f"p {p} · Holm {adjusted}", cell["reason"])


_TESTED = Kind(_with_test, parts=(*SPREAD.parts[:3], ("p", ", p"), ("p_holm", ", Holm p"), *SPREAD.parts[3:]))


def _rank(finished: Mapping[str, Experiment]) -> dict[str, Any] | None:
    first = next(iter(finished.values()))
    sizes = folds_of(first).sizes.values()
    test_to_train = sum(test for _, test in sizes) / sum(train for train, _ in sizes)
    ratings = {row: results.ratings_of(each) for row, each in finished.items()}
    ranking = against_best(ratings, results.scheme_of(first), test_to_train)
    return asdict(ranking) if ranking else None


def ranking_table(finished: Mapping[str, Experiment], complete: bool) -> Table:
    """`finished` is by row. Tests wait until the grid is complete, since any row may turn out best."""
    columns = [("Model", TEXT), *((name, _TESTED) for name in FIGURES)]
    first = next(iter(finished.values()))
    stamps = [(row, findings.stamp(each)) for row, each in finished.items()]
    if (found := derived(lambda: _rank(finished), first, "ranking", stamps)) is None:
        return Table("table", TITLE, "No case was tested by every model.", columns, [])
    ranking, scheme = Ranking(**found), results.scheme_of(first)
    untested = {} if complete else {"p": None, "p_holm": None}
    rows = [
        [
            Shown(row, "Best mean AUC" * (complete and row == ranking.best), url=f"/experiments/{finished[row].pk}/"),
            *(cell | untested for cell in figures.values()),
        ]
        for row, figures in ranking.figures.items()
    ]
    positive = f"Positive class: {scheme.positive}." if scheme.positive else "Figures are means over the classes."
    caption = (
        f"Mean (SD) over {ranking.folds} folds, on the same {ranking.cases:,} held-out cases. {positive} "
        "The answer is the most probable class. "
    )
    if lost := max(each.headline["cases"] for each in finished.values() if each.headline) - ranking.cases:
        caption += f"Cases that some model could not read are left out of every row: {lost:,}. "
    tests = (
        f"Each p is from a two-sided, corrected resampled t test against the best mean AUC ({ranking.best}); Holm p "
        "allows for the other tests in its column. Being picked as the best flatters a model."
    )
    return Table("table", TITLE, caption + (tests if complete else "Tests follow when all have run."), columns, rows)
