"""Works out a grid's experiments, so that all in one data set have the same cases and splits. Nothing is saved."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cases.access import Visitor
from cases.errors import Refused
from cases.lookup import named
from cases.models import Task
from training.comparing import MAX_EXPERIMENTS
from training.encoders.registry import Entry, cases_seen_by, encoder_named
from training.grids.models import COMBINED
from training.learning.designs import DESIGN_SETTINGS
from training.learning.methods import METHODS, Method
from training.learning.settings import SlideFeatureSettings
from training.learning.splits import folds_to_rows
from training.planning import Plan, Proposal, plan
from training.selection import Inclusion

MAX_ROWS, MAX_DATA_SETS = MAX_EXPERIMENTS, 20
OF_EACH_CELL = {"design", "encoder", *DESIGN_SETTINGS}
SHARED = SlideFeatureSettings.model_fields.keys() - OF_EACH_CELL


@dataclass(frozen=True)
class Row:
    """`encoder` serves the combined data set, and every site that `encoders` does not name. Empty means no cell."""

    name: str = ""
    method: str = "clam"
    encoder: str = ""
    encoders: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # its own inputs, where its method takes no encoder


@dataclass(frozen=True)
class DataSet:
    site: str = ""  # empty for all the sites combined
    folds: int = 5

    def __str__(self) -> str:
        return self.site or COMBINED


@dataclass(frozen=True)
class GridProposal:
    task: Task
    rows: Sequence[Row]
    data_sets: Sequence[DataSet]
    preset: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    grouping: str = ""
    inclusion: Inclusion = field(default_factory=Inclusion)
    name: str = ""
    against_best: bool = False  # then rows are not tested pair by pair, so there may be more of them


@dataclass(frozen=True)
class Column:
    data_set: DataSet
    plans: dict[str, Plan]  # by the row's name

    @property
    def shared(self) -> Plan:
        """Any plan stands for the cases and splits of all."""
        return next(iter(self.plans.values()))

    @property
    def training_only(self) -> int:
        return sum(count for _, count in self.shared.training_only_counts)

    @property
    def tested(self) -> dict[str, int]:
        return {row["name"]: row["total"] for row in self.shared.class_counts}


@dataclass(frozen=True)
class GridPlan:
    proposal: GridProposal
    rows: list[str]
    columns: list[Column]

    @cached_property
    def distinct(self) -> list[Plan]:
        """A key reads every case, so it is asked only of plans whose settings are alike."""
        plans = [((each.method.name, repr(each.settings)), each) for c in self.columns for each in c.plans.values()]
        alike = Counter(recipe for recipe, _ in plans)
        return list({each.key if alike[recipe] > 1 else recipe: each for recipe, each in plans}.values())

    @property
    def models(self) -> int:
        return sum(len(each.folds) for each in self.distinct)

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for column in self.columns for name in column.shared.target.classes))

    @property
    def test_counts(self) -> list[tuple[Column, list[int]]]:
        return [(column, [column.tested.get(name, 0) for name in self.classes]) for column in self.columns]

    @property
    def warnings(self) -> list[str]:
        where: dict[str, dict[str, None]] = {}
        for column in self.columns:
            for warning in (warning for each in column.plans.values() for warning in each.warnings):
                where.setdefault(warning, {})[str(column.data_set)] = None
        if self.proposal.against_best:
            return list(where)
        return [f"{warning} ({', '.join(names)})" for warning, names in where.items()]


def plan_grid(proposal: GridProposal, user: Visitor | None) -> GridPlan:
    cohort = proposal.task.cohort
    if not proposal.against_best and not 1 <= len(proposal.rows) <= MAX_ROWS:
        raise Refused(f"Give from 1 to {MAX_ROWS} rows.", "rows")
    if not 1 <= len(proposal.data_sets) <= MAX_DATA_SETS:
        raise Refused(f"Choose from 1 to {MAX_DATA_SETS} data sets.", "data_sets")
    sites = list(cohort.sites.values_list("name", flat=True))
    data_sets = [replace(d, site=d.site and named(sites, d.site, "site", "data_sets")) for d in proposal.data_sets]
    _refuse_twice([data_set.site or f"({COMBINED})" for data_set in data_sets], "data sets", "data_sets")
    methods = [METHODS[named(METHODS, row.method, "method", "rows")] for row in proposal.rows]
    if not proposal.against_best and not all(map(_takes_encoder, methods)):
        raise Refused("A grid compares methods that learn from an encoder's features. Choose only those.", "rows")
    cells: list[Mapping[DataSet, Entry | None]] = [
        _encoders(proposal, row, data_sets, sites) if _takes_encoder(method) else dict.fromkeys(data_sets)
        for row, method in zip(proposal.rows, methods, strict=True)
    ]
    names = [
        " ".join(row.name.split()) or _name(method, own)
        for row, method, own in zip(proposal.rows, methods, cells, strict=True)
    ]
    _refuse_twice(names, "rows", "rows")
    seen = cases_seen_by({entry.key: entry for own in cells for entry in own.values() if entry}.values(), cohort)
    settings = _settings(proposal, methods)

    columns = []
    for data_set in data_sets:
        asked = {
            name: Proposal(
                task=proposal.task,
                method=method.name,
                preset=proposal.preset if proposal.preset in method.presets else "",
                settings={**settings[method.name], **row.settings, "folds": data_set.folds}
                | ({"encoder": entry.key} if (entry := own[data_set]) else {}),
                grouping=proposal.grouping,
                inclusion=replace(proposal.inclusion, sites=[data_set.site]) if data_set.site else proposal.inclusion,
                name=f"{name} · {proposal.task if proposal.against_best else data_set}",
                always_train=seen,
            )
            for name, row, method, own in zip(names, proposal.rows, methods, cells, strict=True)
            if data_set in own
        }
        if not asked:
            raise Refused(f"No row has an encoder for {data_set}. Give it one, or drop the data set.", "data_sets")
        columns.append(Column(data_set, _on_the_same_splits(data_set, asked, user)))
    return GridPlan(proposal, names, columns)


def _takes_encoder(method: Method) -> bool:
    return "encoder" in method.settings.model_fields


def _encoders(proposal: GridProposal, row: Row, data_sets: list[DataSet], sites: list[str]) -> dict[DataSet, Entry]:
    own = {named(sites, site, "site", "rows"): key for site, key in row.encoders.items()}
    keys = {data_set: own.get(data_set.site, row.encoder) for data_set in data_sets}
    if not any(keys.values()):
        raise Refused(f"{row.name or 'A row'} has no encoder for any chosen data set. Give it one.", "rows")
    return {data_set: encoder_named(proposal.task.cohort, key) for data_set, key in keys.items() if key}


def _name(method: Method, encoders: Mapping[DataSet, Entry | None]) -> str:
    titles = {entry.title for entry in encoders.values() if entry}
    return f"{titles.pop() if len(titles) == 1 else 'Encoder per site'}, {method.title}"


def _refuse_twice(names: Sequence[str], noun: str, key: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise Refused(f"Two {noun} are called {twice[0]}. Rename or remove one.", key)


def _settings(proposal: GridProposal, methods: Sequence[Method]) -> dict[str, dict[str, Any]]:
    """For each method. What a preset says of scale and splitting holds for all, also those without that preset."""
    presets = [method.presets[proposal.preset] for method in methods if proposal.preset in method.presets]
    if proposal.preset and not presets:
        raise Refused(f"None of the rows' methods has the preset '{proposal.preset}'.", "preset")
    typed = {key.strip().lower().replace("-", "_"): value for key, value in proposal.settings.items()}
    known = {key for method in methods for key in method.settings.model_fields} - OF_EACH_CELL
    if unknown := sorted(typed.keys() - known):
        raise Refused(f"A grid has no setting '{unknown[0]}'. Choose from: {', '.join(sorted(known))}.", "settings")
    given = {key: value for preset in presets[:1] for key, value in preset.items() if key in SHARED} | typed
    return {m.name: {key: value for key, value in given.items() if key in m.settings.model_fields} for m in methods}


def _on_the_same_splits(data_set: DataSet, asked: Mapping[str, Proposal], user: Visitor | None) -> dict[str, Plan]:
    """Folds follow from the cases and the seed, so whatever one row cannot use or test, no row does."""

    def again(plans: dict[str, Plan], **changes: Any) -> dict[str, Plan]:
        return {name: plan(replace(each.proposal, **changes), user) for name, each in plans.items()}

    try:
        plans = {name: plan(proposal, user) for name, proposal in asked.items()}
        rows = [row for each in plans.values() for row in each.enrolments]
        if (
            len({frozenset((r.case_id, r.slide_id, r.training_only) for r in p.taking_part) for p in plans.values()})
            > 1
        ):
            of_cases = [row for each in plans.values() if not each.family.reads_slides for row in each.enrolments]
            plans = again(
                plans,
                leave_out={row.slide_id: row.left_out for row in rows if row.slide_id and row.left_out},
                leave_out_cases={row.case_name: row.left_out for row in of_cases if row.left_out},
                always_train={row.case_name: row.training_only for row in rows if row.training_only},
            )
        # Only a row that reads images knows which cases share one, and so must share a fold.
        strictest = max(plans.values(), key=lambda each: sum(bool(case.group) for case in each.cases))
        if any(each.folds != strictest.folds for each in plans.values()):
            plans = again(plans, splits=folds_to_rows(strictest.folds, strictest.design.name))
    except Refused as refusal:
        if not any("encoder" in proposal.settings for proposal in asked.values()):
            raise  # there is one data set, and the refusal names its field
        raise Refused(f"{data_set}: {refusal}", "data_sets" if refusal.field == "folds" else "settings") from refusal
    return plans
