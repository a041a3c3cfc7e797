"""The tables that set raters side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from analytics import tables
from analytics.exhibits import COUNT, FIGURE, RATE, TEXT, Shown, Table
from analytics.lens import Lens
from analytics.stats.answers import Pair
from analytics.stats.results import Scores

# Which of two raters' answers to list: a title, and a test of (truth, first's answer, second's answer).
OUTCOMES: dict[str, tuple[str, Callable[[str | None, str, str], bool]]] = {
    "either": ("Either was wrong", lambda truth, a, b: truth is not None and not truth == a == b),
    "first": ("Only the first was wrong", lambda truth, a, b: a != truth == b),
    "second": ("Only the second was wrong", lambda truth, a, b: a == truth != b),
    "both": ("Both were wrong", lambda truth, a, b: truth not in (None, a, b)),
    "differ": ("They disagreed", lambda truth, a, b: a != b),
    "all": ("All cases", lambda truth, a, b: True),
}
WITHOUT_TRUTH = ("differ", "all")


def named_scores(lens: Lens) -> list[tuple[str, Scores]]:
    """The raters who have cases at the site in view."""
    return [(rater["rater"], scores) for rater in lens.view["raters"] if (scores := lens.at_site(rater))]


def decisions(lens: Lens) -> str:
    raters_by_rule: dict[str, list[str]] = {}
    for rater in lens.view["raters"]:
        raters_by_rule.setdefault(lens.rule(rater), []).append(rater["rater"])
    if len(raters_by_rule) == 1:
        return f"{lens.place}. Answers: {next(iter(raters_by_rule))}."
    rules = "; ".join(f"{rule} for {', '.join(names)}" for rule, names in raters_by_rule.items())
    return f"{lens.place}. Answers: {rules}."


def summary(lens: Lens, about: Mapping[str, Any]) -> Table:
    """`about` maps names to `analytics.evaluating.Rater`."""
    described = any(each.kind or each.note for each in about.values())
    columns = [("Rater", TEXT), *[("About", TEXT)] * described, ("Cases", COUNT), ("AUC", FIGURE)]
    columns += [("Accuracy", FIGURE), ("Sensitivity", RATE), ("Specificity", RATE), ("Kappa", FIGURE)]
    rows = []
    for name, scores in named_scores(lens):
        rater, of_class = about.get(name), lens.of_class(scores)
        words = ", ".join(filter(None, (rater.kind, rater.note))) if rater else ""
        who = [Shown(name, url=rater.url if rater else ""), *[words] * described, scores["cases"]]
        rates = of_class["sensitivity"], of_class["specificity"]
        rows.append([*who, of_class["auc"], scores["accuracy"], *rates, scores["kappa"]])
    return Table("raters", "Raters", f"{lens.positive} {decisions(lens)} {tables.INTERVALS}", columns, rows)


def statistics(lens: Lens) -> list[Table]:
    named, decision = named_scores(lens), decisions(lens)
    return [
        tables.overall(lens, "Rater", named, decision),
        tables.rates(lens, "Rater", named, decision),
        tables.averages("Rater", named, decision),
    ]


def having(outcome: str, pairs: Sequence[Pair]) -> list[Pair]:
    _, holds = OUTCOMES[outcome]
    return [pair for pair in pairs if holds(pair.truth, pair.first, pair.second)]


def answers(lens: Lens, names: tuple[str, str], outcome: str, pairs: Sequence[Pair], link: tables.Link) -> Table:
    def judged(pair: Pair) -> list[Shown]:
        states = ("", "") if pair.truth is None else ("bad", "good")
        return [Shown(answer, state=states[answer == pair.truth]) for answer in (pair.first, pair.second)]

    per_slide, has_truth = any(pair.slide_id for pair in pairs), lens.evaluation["has_truth"]
    columns = [*tables.case_columns(per_slide), *[("Truth", TEXT)] * has_truth, *((name, TEXT) for name in names)]
    rows = [[*tables.case_cells(pair, link, per_slide), *[pair.truth] * has_truth, *judged(pair)] for pair in pairs]
    return Table("cases", OUTCOMES[outcome][0], f"{lens.place}. Of the cases that both rated.", columns, rows)


def left_out(rows: Sequence[Mapping[str, str]]) -> Table:
    body = [[row["case_id"], row["reason"]] for row in rows]
    return Table(
        "left-out", "Left out", "Cases that these figures do not count.", [("Case", TEXT), ("Reason", TEXT)], body
    )
