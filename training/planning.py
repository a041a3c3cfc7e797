"""Works out what an experiment would do, and refuses one that cannot work. Nothing is saved here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from analytics.targets import Target
from cases import store
from cases.access import Visitor, blinded_cases
from cases.errors import Refused, refusing
from cases.lookup import named
from cases.models import Task
from slides.copies import pictures_of
from slides.models import Slide
from training.encoders.registry import Entry
from training.families import family_of
from training.learning import splits
from training.learning.designs import DESIGNS, Design, FineTune, KFold, PerSite
from training.learning.methods import METHODS, Method, SettingsError
from training.models import Enrolment
from training.selection import SLIDE_FILTERS, Inclusion
from training.site_audit import site_warning
from training.split_columns import rows_from_column
from training.survival import freeze_follow_up

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Proposal:
    """What a user asks for, by form, API or command."""

    task: Task
    method: str
    preset: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    grouping: str = ""
    inclusion: Inclusion = field(default_factory=Inclusion)
    splits: Rows | None = None
    name: str = ""
    always_train: Mapping[str, str] = field(default_factory=dict)  # case name to reason; the encoder adds its own
    leave_out: Mapping[int, str] = field(default_factory=dict)  # slide id to reason
    leave_out_cases: Mapping[str, str] = field(default_factory=dict)  # case name to reason


class TooFewClasses(Refused):
    """Labels alone can show that site explains them, and that is best heard before any slide is scanned."""

    def __init__(self, cause: str, site_warning: str) -> None:
        super().__init__(f"{cause} {site_warning}".strip())
        self.cause, self.site_warning = cause, site_warning


@dataclass(frozen=True)
class Plan:
    proposal: Proposal
    method: Method
    settings: Any
    target: Target
    inclusion: Inclusion
    enrolments: list[Enrolment]
    cases: list[splits.CaseInfo]
    folds: list[splits.Fold]
    encoder: Entry | None = None

    @property
    def family(self) -> Any:
        return family_of(self.method)

    @property
    def design(self) -> Design:
        return DESIGNS[self.settings.design]

    @cached_property
    def fold_sites(self) -> list[str]:
        """The site that each fold tests, in designs where that is one."""
        sites = {case.case_id: case.site for case in self.cases}
        return [sites[fold.test[0]] if self.design.site_per_fold else "" for fold in self.folds]

    @property
    def fold_titles(self) -> list[str]:
        """Of the first repeat."""
        return [site or str(f.fold) for f, site in zip(self.folds, self.fold_sites, strict=True) if f.repeat == 1]

    @cached_property
    def taking_part(self) -> list[Enrolment]:
        return [row for row in self.enrolments if not row.left_out]

    @property
    def key(self) -> str:
        rows = [(row.case_id, row.slide_id, row.digest, row.label, row.site, row.left_out) for row in self.enrolments]
        inputs, folds = [(row.inputs, row.follow_up) for row in self.enrolments], [vars(fold) for fold in self.folds]
        return store.fingerprint(self.method.name, self.settings.model_dump(), asdict(self.target), rows, inputs, folds)

    @cached_property
    def class_counts(self) -> list[dict[str, Any]]:
        """Test cases of each class in each fold of the first repeat."""
        labels = {case.case_id: case.labels for case in self.cases}
        counts = [
            Counter(label for name in fold.test for label in labels[name]) for fold in self.folds if fold.repeat == 1
        ]
        return [
            {"name": name, "folds": [count[name] for count in counts], "total": sum(count[name] for count in counts)}
            for name in self.target.classes
        ]

    @property
    def left_out_counts(self) -> list[tuple[str, int]]:
        return Counter(row.left_out for row in self.enrolments if row.left_out).most_common()

    @property
    def training_only_counts(self) -> list[tuple[str, int]]:
        """In cases, with those that the design happens never to test."""
        tested, otherwise = {name for fold in self.folds for name in fold.test}, self.design.untested_because
        reasons = {r.case_name: r.training_only or otherwise for r in self.taking_part if r.case_name not in tested}
        return Counter(reasons.values()).most_common()

    @cached_property
    def warnings(self) -> list[str]:
        found = list(filter(None, [site_warning(self.taking_part, self.target, self.design.name)]))
        found += self.family.warnings(self)
        if rare := [row["name"] for row in self.class_counts if 0 in row["folds"]]:
            found.append(f"Some folds test no case of {_some(rare)}, so some of their figures will read n/a.")
        if self.encoder and not self.design.mixes_sites and any(row.training_only for row in self.taking_part):
            found.append(
                "Training-only cases sit out the fold that tests their site. An encoder that was trained on them "
                "has still seen that site's stain."
            )
        if unprepared := [row.slide_name for row in self.enrolments if row.left_out == Slide.WAITING]:
            found.append(f"Slides {_some(unprepared)} are left out because the job that prepares them was stopped.")
        if sharing := [case.case_id for case in self.cases if case.group]:
            shared = "slides" if self.family.reads_slides else "scans"
            found.append(f"Cases {_some(sharing)} share {shared} with each other, so each set stays in one fold.")
        if any(not fold.validation for fold in self.folds):
            lost = "training will not stop early" if hasattr(self.settings, "epochs") else "no threshold is chosen"
            found.append(f"There are too few cases to hold any back for validation: {lost}.")
        return found


def plan(proposal: Proposal, user: Visitor | None) -> Plan:
    task = proposal.task
    if user and blinded_cases(user).filter(cohort=task.cohort).exists():
        raise Refused(
            "You are a reader in an open study of this cohort. Its experiments are closed to you until it ends."
        )
    method = METHODS[named(METHODS, proposal.method, "method", "method")]
    settings, inclusion = _settings(method, proposal), _inclusion(method, proposal)
    target = Target.of(task, proposal.grouping)
    admitted = family_of(method).admit(task, target, inclusion, settings, user)
    settings, enrolments = admitted.settings, admitted.enrolments
    freeze_follow_up(task, enrolments)
    for row in enrolments:
        asked = proposal.leave_out.get(row.slide_id or 0) or proposal.leave_out_cases.get(row.case_name, "")
        row.left_out = row.left_out or asked
    settings, split_rows, split_field = _given_splits(proposal, settings, enrolments)
    taking_part = [row for row in enrolments if not row.left_out]
    whole, target = target, target.narrowed_to({row.label for row in taking_part})
    if len(target.classes) < 2:
        if family_of(method).reads_slides and not task.cohort.slides.exists():
            raise Refused(
                f"{method.title} learns from slides, and the cohort has none. Import some, or choose another method.",
                "method",
            )
        labelled = [row for row in enrolments if row.label in whole.class_of and inclusion.admits(row)]
        raise TooFewClasses(_too_few_classes(target, enrolments), site_warning(labelled, whole, settings.design))

    cases = _case_infos(taking_part, target, pictures_of(task.cohort_id))
    with refusing(splits.SplitError, field=split_field):
        untested = splits.only_trained(split_rows) if split_rows and DESIGNS[settings.design].tests_everyone else ()
    reasons = {**dict.fromkeys(untested, splits.ONLY_TRAINED), **proposal.always_train, **admitted.seen}
    always_train = _keep_in_training(taking_part, cases, reasons)
    if settings.design == FineTune.name and settings.new_site:
        site = named(sorted({case.site for case in cases}), settings.new_site, "site with usable cases", "new_site")
        settings = settings.model_copy(update={"new_site": site})
    try:
        if split_rows is None:
            folds = splits.make_folds(cases, settings, always_train)
        else:
            folds = splits.folds_from_rows(split_rows, cases, settings, always_train)
    except splits.SplitError as error:
        raise Refused(_with_left_out(str(error), enrolments), split_field) from error
    with refusing(SettingsError, field=split_field):
        settings = _as_split(method, settings, folds, cases)
    used = {name for fold in folds for name in (*fold.train, *fold.validation, *fold.test)}
    for row in taking_part:
        if row.case_name not in used:
            row.left_out = DESIGNS[settings.design].unused_because
    cases = [case for case in cases if case.case_id in used]
    return Plan(proposal, method, settings, target, inclusion, enrolments, cases, folds, admitted.encoder)


def _given_splits(proposal: Proposal, settings: Any, enrolments: list[Enrolment]) -> tuple[Any, Rows | None, str]:
    """The settings, the rows of a splits file or column if there is one, and the field to blame if splitting fails."""
    if proposal.splits is not None:
        with refusing(splits.SplitError, field="splits"):
            design = splits.design_in(proposal.splits) or settings.design
        from_file = {"design": design, "split_column": "", "new_site": ""}
        return settings.model_copy(update=from_file), _reconcile(proposal.splits, enrolments), "splits"
    if "split_column" in DESIGNS[settings.design].settings:
        column, rows = rows_from_column(proposal.task.cohort, settings.split_column, settings.repeats, enrolments)
        return settings.model_copy(update={"split_column": column}), rows, "split_column"
    return settings, None, "folds" if settings.design in (KFold.name, PerSite.name) else "design"


def _as_split(method: Method, settings: Any, folds: list[splits.Fold], cases: list[splits.CaseInfo]) -> Any:
    """The settings as the folds really are: a file, or a lack of sites, may have changed them."""
    sizes: dict[str, Any] = {"repeats": folds[-1].repeat}
    if settings.design == FineTune.name:
        tested = {name for fold in folds for name in fold.test}
        first, *others = {case.site for case in cases if case.case_id in tested}
        sizes["new_site"] = "" if others else first
    if "folds" in DESIGNS[settings.design].settings:
        site_of = {case.case_id: case.site if settings.design == PerSite.name else "" for case in cases}
        sizes["folds"] = max(Counter((fold.repeat, site_of[fold.test[0]]) for fold in folds).values())
    method.resolve(None, settings.model_dump() | sizes)
    return settings.model_copy(update=sizes)


def _settings(method: Method, proposal: Proposal) -> Any:
    per_slide, whole_cases = proposal.task.level == Task.Level.SLIDE, not family_of(method).reads_slides
    if per_slide and whole_cases:
        raise Refused(f"{proposal.task.name} is labelled per slide, and {method.title} judges whole cases.", "task")
    try:
        settings = method.resolve(proposal.preset, {**({"unit": "slide"} if per_slide else {}), **proposal.settings})
    except SettingsError as error:
        raise Refused(str(error), next(iter(error.errors))) from error
    if per_slide and settings.unit != "slide":
        raise Refused(f"{proposal.task.name} is labelled per slide, so the unit must be the slide.", "unit")
    if whole_cases and settings.unit != "case":
        raise Refused(f"{method.title} reads no slides, so the unit must be the case.", "unit")
    return settings


def _inclusion(method: Method, proposal: Proposal) -> Inclusion:
    inclusion = proposal.inclusion
    if not family_of(method).reads_slides:
        for name in SLIDE_FILTERS:
            if getattr(inclusion, name) not in ([], getattr(Inclusion(), name)):
                raise Refused(f"{method.title} reads no slides, so {name} cannot be chosen.", name)
        inclusion = replace(inclusion, stains=[])
    return _known(inclusion, proposal.task)


def _known(inclusion: Inclusion, task: Task) -> Inclusion:
    """The same filter, spelt as the cohort spells it."""
    slides = task.cohort.slides.order_by()

    def spelt(names: list[str], options: Iterable[str], noun: str, key: str) -> list[str]:
        known = dict.fromkeys(options) if names else {}
        return sorted({name if name in known else named(known, name, noun, key) for name in names})

    stains = [*Inclusion().stains, *slides.values_list("stain", flat=True).distinct()]
    return Inclusion(
        sites=spelt(inclusion.sites, task.cohort.sites.values_list("name", flat=True), "site", "sites"),
        classes=spelt(inclusion.classes, task.classes, "class", "classes"),
        stains=spelt(inclusion.stains, stains, "stain", "stains"),
        preparations=spelt(
            inclusion.preparations,
            slides.values_list("preparation", flat=True).distinct(),
            "preparation",
            "preparations",
        ),
    )


def _reconcile(rows: Rows, enrolments: list[Enrolment]) -> Rows:
    """Leave out the cases that the splits do not name, and drop the rows of cases that are left out anyway."""
    with refusing(splits.SplitError, field="splits"):
        listed = [(splits.case_id_in(row), row) for row in rows]
    names = {name for name, _ in listed}
    for row in enrolments:
        if row.case_name not in names:
            row.left_out = row.left_out or "Not in the splits file."
    absent = {row.case_name for row in enrolments} - {row.case_name for row in enrolments if not row.left_out}
    if unknown := sorted(names - {""} - {row.case_name for row in enrolments}):
        raise Refused(f"The splits name cases that the cohort does not have: {_some(unknown)}.", "splits")
    return [row for name, row in listed if name not in absent]


def _too_few_classes(target: Target, enrolments: list[Enrolment]) -> str:
    message = f"Training needs cases of two classes, but {target} has {len(target.classes)} among the usable cases."
    return _with_left_out(message, enrolments)


def _with_left_out(message: str, enrolments: list[Enrolment]) -> str:
    """A shortage of cases is often not the cohort's size, but something that can be mended."""
    for reason, count in Counter(row.left_out for row in enrolments if row.left_out).most_common(2):
        message += f" Left out ({count}): {reason}"
    return message


def _case_infos(rows: list[Enrolment], target: Target, pictures: dict[str, str]) -> list[splits.CaseInfo]:
    labels, sites = defaultdict(set), {}
    for row in rows:
        labels[row.case_name].add(target.class_of[row.label])
        sites[row.case_name] = row.site
    sizes = Counter(label for found in labels.values() for label in found)
    groups = _sharing_slides(rows, pictures)
    infos = []
    for name, found in labels.items():
        rarest, *others = sorted(found, key=lambda label: (sizes[label], label))
        infos.append(splits.CaseInfo(name, rarest, sites[name], groups.get(name, ""), tuple(others)))
    return infos


def _keep_in_training(rows: list[Enrolment], cases: list[splits.CaseInfo], reasons: dict[str, str]) -> set[str]:
    """Gives the rows of these cases, and of any that share a slide with one, their reason. Returns all their names."""
    groups = {case.group for case in cases if case.group and case.case_id in reasons}
    sharing = {case.case_id: "It shares an image with a training-only case." for case in cases if case.group in groups}
    for row in rows:
        row.training_only = reasons.get(row.case_name) or sharing.get(row.case_name, "")
    return {row.case_name for row in rows if row.training_only}


def _sharing_slides(rows: list[Enrolment], pictures: dict[str, str]) -> dict[str, str]:
    """A group name for each case that shares a slide's content with another, directly or through a third."""
    first_with: dict[str, str] = {}
    groups: dict[str, set[str]] = {}
    for row in rows:
        picture = pictures.get(row.digest, row.digest)
        if picture and (other := first_with.setdefault(picture, row.case_name)) != row.case_name:
            joined = groups.get(other, {other}) | groups.get(row.case_name, {row.case_name})
            groups.update(dict.fromkeys(joined, joined))
    return {name: min(group) for name, group in groups.items()}


def _some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
