"""Where each patch classifier's labels come from: regions, one of the task's groupings, or the slide's class."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from analytics.targets import Target
from cases.lookup import named
from training.families.patches.layout import regions_of
from training.learning.subtask import axes
from training.learning.subtask.axes import Axis, Kind
from training.learning.subtask.settings import CLASS, REGIONS, SubtaskSettings
from training.models import Enrolment

FROM_REGIONS = "regions"
NOT_TUMOUR = "Not tumour"


def source_of(kind: Kind, settings: SubtaskSettings) -> str:
    return settings.cell_source if kind == "cell" else settings.risk_source


def drawn_classes(kind: Kind, settings: SubtaskSettings, rows: Iterable[Enrolment]) -> list[str]:
    """None, unless the axis is to learn from regions."""
    if source_of(kind, settings) != REGIONS:
        return []
    return axes.region_classes(kind, settings, {each["class_name"] for row in rows for each in regions_of(row)})


def marked_axis(kind: Kind, settings: SubtaskSettings, classes: Sequence[str], source: str, target: Target) -> Axis:
    if kind == "cell":
        return Axis(list(classes), axes.tumour_classes(classes, settings), source)
    ordered = target.ordered and list(classes) == target.classes
    return Axis(list(classes), axes.high_classes(classes, settings, target.positive, ordered), source)


def region_axis(kind: Kind, settings: SubtaskSettings, classes: Sequence[str], target: Target) -> Axis | None:
    """None if these classes of region could not teach it."""
    axis = marked_axis(kind, settings, classes, FROM_REGIONS, target)
    return axis if len(classes) > 1 and axis.marked else None


def outlines_only_tumour(settings: SubtaskSettings, cells: Sequence[str]) -> bool:
    """The tissue around such outlines is then taught as no tumour, since it would otherwise pass for one and vote."""
    return bool(cells) and axes.tumour_classes(cells, settings) == list(cells)


def with_not_tumour(axis: Axis) -> Axis:
    return replace(axis, classes=[*axis.classes, NOT_TUMOUR])


def slide_axis(kind: Kind, settings: SubtaskSettings, target: Target) -> tuple[Axis, dict[str, str]]:
    """With the class on it of each of the task's labels. All tissue then counts as tumour."""
    source = "the slide's class"
    if grouping := _grouping(kind, settings, target):
        scheme, groups = target.scheme.grouped(grouping), target.groupings[grouping]["groups"]
        class_of = {label: group for group, labels in groups.items() for label in labels}
        target = Target(target.task, grouping, class_of, scheme.positive or "", scheme.ordered, {})
        source = f"the slide's grouping “{grouping}”"
    if kind == "cell":
        return Axis(target.classes, target.classes, source), target.class_of
    return marked_axis(kind, settings, target.classes, source, target), target.class_of


def with_class_for_normal(risk: Axis, settings: SubtaskSettings) -> tuple[Axis, int]:
    """With the number of the class, never a high one, that tissue outlined as no tumour takes."""
    low = [name for name in risk.classes if name not in risk.marked]
    if not low:
        return with_not_tumour(risk), len(risk.classes)
    tumours = axes.tumour_classes(low, settings)
    return risk, risk.classes.index(min(low, key=tumours.__contains__))


def _grouping(kind: Kind, settings: SubtaskSettings, target: Target) -> str:
    """Unless told, risk takes a grouping named like it or else with a positive class, and cell type takes another."""
    if (source := source_of(kind, settings)) == CLASS:
        return ""
    if source != REGIONS:
        return named(target.groupings, source, f"grouping of {target}", f"{kind}_source")
    names = sorted(target.groupings)  # a database need not keep their order
    risky = [
        *axes.among(names, [settings.risk_source]),
        *filter(axes.RISKY.search, names),
        *(name for name in names if target.groupings[name]["positive"] and name.casefold() != settings.cell_source),
    ]
    return next(iter(risky if kind == "risk" else (name for name in names if name not in risky[:1])), "")
