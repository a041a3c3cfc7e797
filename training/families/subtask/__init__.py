"""Subtask-guided MIL: two patch classifiers choose and embed the tiles that attention pools."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from analytics.exhibits import Exhibit
from analytics.stats.ratings import Rating
from analytics.targets import Target
from cases.access import Visitor
from cases.errors import Refused
from cases.lookup import named
from cases.models import Task
from slides.imaging.annotations_found import class_parts
from slides.preparation import refuse_while_preparing
from training import findings
from training.families.family import Admission, Seen
from training.families.patches import PixelFamily
from training.families.patches.layout import freeze_regions
from training.families.subtask import borrowing, bundling, exhibits, teaching, votes, wording
from training.learning.patch_cnn.settings import ARCHITECTURES
from training.learning.subtask.axes import KINDS, TITLES, Axis, Kind, among
from training.learning.subtask.settings import CLASS, REGIONS, SubtaskSettings
from training.models import Enrolment, Experiment
from training.planning import Plan
from training.selection import Inclusion, enrol

FIXED_CHOICES = {
    "architecture": {name: each.title for name, each in ARCHITECTURES.items()},
    "start": {"imagenet": "ImageNet", "random": "Random"},
    "features": {"online": "Online, augmented", "cached": "Cached, faster"},
}
ALL_TUMOUR = (
    "All tissue counts as tumour. Where a lesion is a small part of its slide, normal tissue can then outvote it: "
    "outline the tumours of some cases, or use CLAM."
)
AROUND_OUTLINES = (
    "Unless normal tissue is outlined too, the tissue around the outlines is taught as not tumour, so they should "
    "take in the whole of each lesion."
)
MARKS = {"cell": ("non_tumour", "tumour"), "risk": ("high_risk", "high risk")}


class SubtaskFamily(PixelFamily):
    learner = "training.families.subtask.learner.SubtaskLearner"
    scorer = "training.families.subtask.scorer.SubtaskScorer"
    fold_details = bundling.Details

    def choices(self, setting: str, task: Task, user: Visitor | None) -> Mapping[str, str] | None:
        if setting in ("cell_source", "risk_source"):
            return {
                REGIONS: "Regions, if there are any",
                CLASS: "The slide's class",
                **{name.lower(): f"The grouping {name}" for name in task.groupings},
                **{
                    f"experiment-{each.pk}": f"{each.pk}. {each.cohort.name}: {each} ({each.settings['mpp']:g} µm/px)"
                    for each in borrowing.lenders_for(user)
                },
            }
        if setting in ("cell_classes", "risk_classes"):
            return {name: name for name in _region_names(task)}
        if setting in ("non_tumour", "high_risk"):
            groups = [group for grouping in task.groupings.values() for group in grouping["groups"]]
            lent = [name for each in borrowing.lenders_for(user) for name in each.target["class_of"].values()]
            return {name: name for name in (*_region_names(task), *task.classes, *groups, *lent)}
        return FIXED_CHOICES.get(setting)

    def admit(self, task: Task, target: Target, inclusion: Inclusion, settings: Any, user: Visitor | None) -> Admission:
        refuse_while_preparing(task.cohort)
        rows = list(enrol(task.cohort, task, target, inclusion, settings.mpp))
        seen: dict[str, str] = {}
        if REGIONS in (settings.cell_source, settings.risk_source):
            freeze_regions(task.cohort, rows)
        for kind in KINDS:
            for name in getattr(settings, f"{kind}_classes"):
                named(_region_names(task), name, "class of region", f"{kind}_classes")
            if lender := borrowing.lender_of(kind, settings, user):
                seen |= borrowing.never_tested(lender, task.cohort)
            axis, (field, meaning) = _expected_axis(kind, settings, target, rows), MARKS[kind]
            if strays := [name for name in getattr(settings, field) if not among(axis.classes, [name])]:
                known = f"{TITLES[kind]} comes from {axis.source}, whose classes are {', '.join(axis.classes)}"
                raise Refused(f"{known}. '{strays[0]}' is not among them.", field)
            if not axis.marked:
                raise Refused(f"None of {', '.join(axis.classes)} counts as {meaning}. Say which do.", field)
        return Admission(settings, rows, seen)

    def warnings(self, plan: Plan) -> Iterator[str]:
        for kind in KINDS:
            axis, (field, meaning) = _expected_axis(kind, plan.settings, plan.target, plan.taking_part), MARKS[kind]
            counted = f"Counted as {meaning}: {', '.join(axis.marked)}."
            if teaching.source_of(kind, plan.settings) == REGIONS and axis.source != teaching.FROM_REGIONS:
                counted = ALL_TUMOUR if kind == "cell" else counted
                yield f"No regions tell {TITLES[kind].lower()}s apart, so those patches take {axis.source}. {counted}"
            elif kind == "cell" and axis.classes == [*axis.marked, teaching.NOT_TUMOUR]:
                yield f"{counted} {AROUND_OUTLINES}"
            elif not getattr(plan.settings, field) and (kind == "risk" or axis.marked != axis.classes):
                yield f"{counted} This was judged from the classes' names; to change it, choose the classes."

    def launched(self, experiment: Experiment) -> None:
        borrowing.keep(experiment)

    def metrics(self, experiment: Experiment, ratings: Sequence[Rating]) -> dict[str, Any]:
        return {"voting": votes.voting_of(experiment), "classifiers": votes.classifiers_of(experiment)}

    def report_sections(self, experiment: Experiment) -> Mapping[str, Sequence[Exhibit]]:
        metrics = findings.metrics(experiment)
        flagged = [case for case in metrics["voting"]["test"]["cases"] if case["flag"]]
        by_eye = [exhibits.case_votes(experiment, flagged, "Flagged answers", lambda *_: "")] if flagged else []
        voting: list[Exhibit] = [*exhibits.voting_tables(experiment), *exhibits.vote_grids(experiment), *by_eye]
        return {"Voting": voting, "Patch classifiers": [exhibits.classifiers(experiment)]}

    def model_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.model_sentences(experiment)

    def training_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.training_sentences(experiment)

    def seen_before(self, experiment: Experiment) -> Iterator[Seen]:
        for kind in KINDS:
            if borrowing.borrows(kind, experiment.method_settings()):
                seen = borrowing.record_of(experiment, kind)["seen"]
                yield Seen(seen["cohort"], dict(seen["cases"]), seen["digests"])

    def card_facts(self, settings: Any) -> Mapping[str, str]:
        own = f"{ARCHITECTURES[settings.architecture].title}, trained in each fold"
        return {
            **{TITLES[kind]: "An earlier patch CNN" if borrowing.borrows(kind, settings) else own for kind in KINDS},
            "Vote": f"{settings.bags} bags of {settings.tile_width} × {settings.tile_height} px tiles",
        }


def _region_names(task: Task) -> list[str]:
    """Whole classes, and the parts of those that lie on several axes."""
    names = task.cohort.region_classes.values_list("name", flat=True)
    return list(dict.fromkeys(each for name in names for each in (*class_parts(name), name)))


def _expected_axis(kind: Kind, settings: SubtaskSettings, target: Target, rows: Sequence[Enrolment]) -> Axis:
    """For the form to check and describe. Each fold works out its own, from its training cases."""
    if lender := borrowing.lender_of(kind, settings, None):
        return borrowing.axis_of(kind, settings, lender)
    drawn = teaching.drawn_classes(kind, settings, rows)
    if kind == "cell" and teaching.outlines_only_tumour(settings, drawn):
        return teaching.with_not_tumour(Axis(drawn, drawn, teaching.FROM_REGIONS))
    return teaching.region_axis(kind, settings, drawn, target) or teaching.slide_axis(kind, settings, target)[0]


FAMILY = SubtaskFamily()
