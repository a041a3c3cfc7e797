"""A grid's progress, its table and its paired tests."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from analytics import tables
from analytics.exhibits import COUNT, NUMBER, P_VALUE, RATE, SPREAD, TEXT, Kind, Shown, Table
from analytics.lens import Lens
from analytics.stats.significance import holm
from analytics.targets import Target
from cases.errors import Refused
from jobs.models import Job
from training import findings
from training.comparing import compare, title_of
from training.grids.models import Grid, GridCell
from training.grids.ranking import ranking_table
from training.models import Experiment

TESTED = ("auc", "fold_auc", "fold_accuracy")


def _marking_the_highest(spread: Any) -> Shown:
    return SPREAD.show(spread)._replace(state="info" if spread.get("highest") else "") if spread else Shown("")


_RANKED = Kind(_marking_the_highest, parts=SPREAD.parts)


@dataclass(frozen=True)
class Standing:
    """A grid as it is now."""

    cells: list[GridCell]
    against_best: bool

    @classmethod
    def of(cls, grid: Grid) -> "Standing":
        return cls(list(grid.cells.select_related("experiment__job").defer("experiment__job__live")), grid.against_best)

    @property
    def experiments(self) -> list[Experiment]:
        return list(dict.fromkeys(cell.experiment for cell in self.cells if cell.experiment))

    @property
    def done(self) -> int:
        return sum(each.finished for each in self.experiments)

    @property
    def active(self) -> bool:
        return any(each.job.active for each in self.experiments)

    @property
    def state(self) -> str:
        states = {each.job.state for each in self.experiments}
        order = (Job.State.RUNNING, Job.State.QUEUED, Job.State.CRASHED, Job.State.FAILED, Job.State.CANCELLED)
        return next((state for state in order if state in states), Job.State.DONE).value

    @property
    def layout(self) -> tuple[list[str], list[tuple[str, list[GridCell | None]]]]:
        """The data sets' names, and each row with its cell for each."""
        at = {(cell.row, cell.site): cell for cell in self.cells}
        sites = dict(sorted({cell.site: cell.data_set for cell in self.cells}.items(), key=lambda pair: not pair[0]))
        rows = dict.fromkeys(cell.row for cell in self.cells)
        return list(sites.values()), [(row, [at.get((row, site)) for site in sites]) for row in rows]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for each in self.experiments for warning in each.warnings))

    @property
    def finished(self) -> list[tuple[GridCell, Experiment]]:
        return [(cell, cell.experiment) for cell in self.cells if cell.experiment and cell.experiment.finished]

    def exhibits(self) -> list[Table]:
        if self.against_best and self.finished:
            complete = self.done == len(self.experiments)
            return [ranking_table({cell.row: experiment for cell, experiment in self.finished}, complete)]
        return [self._table(), *self._tests()] if self.finished else []

    def _table(self) -> Table:
        lenses = {each: Lens.of(findings.metrics(each)) for each in self.experiments if each.finished}
        classes = list(dict.fromkeys(name for each in lenses for name in Target(**each.target).classes))
        rows: list[list[Any]] = []
        by_site = defaultdict(list)
        for cell, experiment in self.finished:
            scores: Any = lenses[experiment].view["raters"][0]["pooled"]
            per_class = {each["name"]: each["accuracy"] for each in scores["folds"]["per_class"]}
            spreads = [scores["folds"]["auc"], scores["folds"]["accuracy"], *map(per_class.get, classes)]
            by_site[cell.site].append(own := [spread and dict(spread) for spread in spreads])
            link = Shown(cell.data_set, experiment.design_summary, url=f"/experiments/{experiment.pk}/")
            rows.append([cell.row, link, Shown(cell.encoder, experiment.method_title), scores["cases"], *own])
        for peers in by_site.values():
            for column in zip(*peers, strict=True):
                rated = [spread for spread in column if spread and spread["mean"] is not None]
                means = {round(spread["mean"], 9) for spread in rated}
                for spread in rated:
                    spread["highest"] = len(means) > 1 and round(spread["mean"], 9) == max(means)
        columns = [("Row", TEXT), ("Data set", TEXT), ("Encoder", TEXT), ("Cases", COUNT)]
        columns += [(title, _RANKED) for title in ("AUC", "Accuracy", *(f"{name} accuracy" for name in classes))]
        lens = next(iter(lenses.values()))
        caption = (
            f"Mean ± SD over folds, on held-out cases. {lens.auc_meaning} {lens.decision(lens.view['raters'][0])} "
            "The highest mean in each data set is marked; only the tests say whether it differs from the rest."
        )
        return Table("table", "Results", caption, columns, rows)

    def _tests(self) -> list[Table]:
        """Only for data sets with nothing left to run, since Holm's adjustment depends on the number of pairs."""
        waiting = {cell.site for cell in self.cells if cell.experiment and not cell.experiment.finished}
        by_site: dict[str, dict[Experiment, GridCell]] = defaultdict(dict)
        for cell, experiment in self.finished:
            if cell.site not in waiting:
                by_site[cell.site].setdefault(experiment, cell)
        found = [_tests_within(cells) for cells in by_site.values() if len(cells) > 1]
        return [replace(table, key=f"tests-{number}") for number, table in enumerate(found, 1)]


def _tests_within(cells: dict[Experiment, GridCell]) -> Table:
    title = f"Paired tests: {next(iter(cells.values())).data_set}"
    columns = [("First", TEXT), ("Second", TEXT), ("Figure", TEXT), ("Test", TEXT), ("First's value", NUMBER)]
    columns += [("Second's value", NUMBER), ("Difference", RATE), ("p", P_VALUE), ("Holm p", P_VALUE)]
    try:
        lens = Lens.of(compare(list(cells)).evaluation)
    except Refused as refusal:
        return Table("", title, str(refusal), columns, [])
    names = {title_of(experiment): cell.row for experiment, cell in cells.items()}
    tests: list[tuple[Any, Any]] = [
        (pair, test)
        for pair in lens.view["comparisons"]
        for test in pair["tests"]
        if test["metric"] in TESTED and test["positive"] in (None, lens.view["positive"])
    ]
    adjusted = iter(holm([test["p"] for _, test in tests if test["p"] is not None]))
    rows = [
        [
            *(names[pair["first"]], names[pair["second"]], tables.TITLES[test["metric"]]),
            *(test[key] for key in ("method", "first", "second", "difference", "p")),
            None if test["p"] is None else next(adjusted),
        ]
        for pair, test in tests
    ]
    caption = (
        f"The same cases and folds. {lens.auc_meaning} Tests are two-sided; Holm p allows for every test in this "
        f"table. {tables.INTERVALS}"
    )
    return Table("", title, caption, columns, rows, paired=True)
