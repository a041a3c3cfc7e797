"""A grid for a prognostic study: age, table baselines and the 3-D ResNet by sequence, each against the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cases.access import Visitor
from cases.errors import Refused
from cases.lookup import named
from cases.models import Task
from mri.models import Scan
from training.age_baseline import AGE
from training.ages import age_column
from training.grids.planning import DataSet, GridPlan, GridProposal, Row, plan_grid
from training.learning.methods import METHODS
from training.selection import Inclusion

TABLE_METHODS = {"logistic": "Logistic regression", "svm": "SVM"}
NETWORK = "resnet3d"
PRESETS = list(METHODS[NETWORK].presets)
_OF_THE_FORM = {"columns", "radiomics", "sequences", "start_from", "folds", "repeats"}


@dataclass(frozen=True)
class TableOne:
    """What a user asks for, by form, API or command. Each kind of input that is given adds its rows."""

    task: Task
    age: str | None = None  # None to find the column by its name, and empty for no such row
    columns: Sequence[str] = ()
    radiomics: Sequence[str] = ()
    sequences: Sequence[str] = ()
    start_from: str = ""
    folds: int = 5
    repeats: int = 2
    preset: str = ""  # of the network
    settings: dict[str, Any] = field(default_factory=dict)
    grouping: str = ""
    inclusion: Inclusion = field(default_factory=Inclusion)
    name: str = ""


def plan_table_one(asked: TableOne, user: Visitor | None) -> GridPlan:
    rows = [*_table_rows(asked), *_network_rows(asked)]
    if len(rows) < 2:
        raise Refused("Choose clinical columns, radiomics or sequences to compare. None is taken unasked.")
    if asked.start_from and not asked.sequences:
        raise Refused("Choose the sequences to train on by transfer.", "sequences")
    if set_by_row := {key.strip().lower().replace("-", "_") for key in asked.settings} & _OF_THE_FORM:
        raise Refused(f"{min(set_by_row)} has an option of its own, so it is no setting here.", "settings")
    preset = asked.preset and named(PRESETS, asked.preset, "preset", "preset")
    age = {"age_column": age_column(asked.task, asked.age)} if asked.age else {}
    proposal = GridProposal(
        task=asked.task,
        rows=rows,
        data_sets=[DataSet(folds=asked.folds)],
        preset=preset if asked.sequences else "",
        settings={**age, **asked.settings, "repeats": asked.repeats},
        grouping=asked.grouping,
        inclusion=asked.inclusion,
        name=asked.name or f"{asked.task} · Table 1",
        against_best=True,
    )
    return plan_grid(proposal, user)


def _table_rows(asked: TableOne) -> list[Row]:
    age = age_column(asked.task) if asked.age is None else asked.age
    clinical, radiomics = {"columns": list(asked.columns)}, {"radiomics": list(asked.radiomics)}
    inputs = {"clinical": clinical, "radiomics": radiomics, "clinical and radiomics": clinical | radiomics}
    return [Row(AGE, "logistic", settings={"columns": [age]})] * bool(age) + [
        Row(f"{title}, {kind}", method, settings=settings)
        for kind, settings in inputs.items()
        if all(settings.values())
        for method, title in TABLE_METHODS.items()
    ]


def _network_rows(asked: TableOne) -> list[Row]:
    chosen = {named(Scan.SEQUENCES, name, "sequence", "sequences") for name in asked.sequences}
    starts = {"from scratch": ""} | ({"by transfer": asked.start_from} if asked.start_from else {})
    return [
        Row(f"{METHODS[NETWORK].title} {how}, {name}", NETWORK, settings={"sequences": [name], "start_from": start})
        for how, start in starts.items()
        for name in Scan.SEQUENCES
        if name in chosen
    ]
