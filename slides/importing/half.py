"""The slide half of an import."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from django.db.models import OuterRef, Subquery

from cases.access import Visitor
from cases.bulk import batches, insert_rows, update_rows
from cases.importing.case_rows import remove_if_unused
from cases.importing.identity import DEFAULT_SITE
from cases.importing.plan import Outcome, Plan, Row
from cases.models import BelongsToCase, Case, Label, LabelChange
from slides.importing.details import set_details, set_scale, tidy_details
from slides.importing.drafts import STORED, Draft
from slides.importing.linking import Linking
from slides.importing.naming import Naming
from slides.importing.pairing import name_key, patient_in, slide_id
from slides.models import Slide
from slides.preparation import prepare_later
from slides.scale import check_mpp, slides_off_site_scale

NO_FILE = "No file has been found for it. Import the folder that holds it."


class SlideHalf:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        stored = Slide.objects.filter(cohort=plan.cohort.pk).values(*STORED, "case__name", "case__site__name")
        self.drafts = {name_key(row["name"]): Draft(row["name"], row["case__name"], dict(row)) for row in stored}
        bare = Case.objects.filter(cohort=plan.cohort.pk, site__name=DEFAULT_SITE, columns={}, labels=None)
        bare_names = set(bare.values_list("name", flat=True))
        self.stand_ins = {draft.case for draft in self.drafts.values() if draft.case == draft.name} & bare_names
        self.naming = Naming(plan, self.drafts, self.stand_ins)

    def name_rows(self) -> None:
        for row in self.plan.live_rows:
            if row.slide and not row.case:
                known = self.naming.known(row, row.site) or self.drafts.get(name_key(slide_id(row.slide)))
                stand_in = known.case if known else slide_id(row.slide)
                row.case = (
                    known.case if known and known.case not in self.stand_ins else patient_in(stand_in) or stand_in
                )

    def match(self) -> None:
        plan, options = self.plan, self.plan.options
        check_mpp(options.mpp)
        self.naming.match()
        self._join_patients()
        if folder := options.folders.get("slides"):
            Linking(plan, self.drafts, Path(folder)).match()
        self._match_details()
        for draft in self.drafts.values():
            plan.slides_of.setdefault(draft.case, []).append(draft.name)
            if options.mpp and draft.entries and draft["mpp_source"] in ("", Slide.Scale.IMPORT, Slide.Scale.SITE):
                set_scale(draft, options.mpp, Slide.Scale.IMPORT)
            plan.counts["slides added"] += not draft.stored
            plan.counts["slides changed"] += bool(draft.stored and (draft.changes or draft.moves))
            if folder and not draft["path"]:
                draft.mark(Outcome.UNCHANGED, "No file was found for it.")
                plan.without_file += bool(draft.entries)

    def apply(self, case_ids: Mapping[str, int], user: Visitor | None) -> list[int]:
        cohort, drafts = self.plan.cohort, list(self.drafts.values())
        given = ("path", "stain", "preparation", "mpp", "mpp_source")
        insert_rows(
            Slide(cohort=cohort, reason=NO_FILE),
            ("name", "case", *given),
            (
                (draft.name, case_ids[draft.case], *(draft[name] for name in given))
                for draft in drafts
                if not draft.stored
            ),
        )
        # Only what changed is written, since a job may be preparing these slides now.
        alike: dict[tuple[str, ...], list[Slide]] = defaultdict(list)
        for draft in drafts:
            changes = draft.changes | ({"case_id": case_ids[draft.case]} if draft.moves else {})
            if draft.stored and changes:
                alike[tuple(changes)].append(Slide(pk=draft["pk"], **changes))
        for names, slides in alike.items():
            update_rows(slides, names)
        moved = [draft for draft in drafts if draft.moves]
        _move_belongings(cohort.pk, moved)
        vacated = {draft.stored["case__name"] for draft in moved} & self.stand_ins
        remove_if_unused([case_ids[name] for name in vacated - {row.case for row in self.plan.live_rows}])

        due = {draft.name for draft in drafts if draft.needs_preparing and draft["path"]}
        due |= set(slides_off_site_scale(cohort.slides.all()).values_list("name", flat=True))
        waiting = [slide for slide in cohort.slides.only("name", "cohort") if slide.name in due] if due else []
        return [prepare_later(waiting, user).pk] if waiting else []

    def _join_patients(self) -> None:
        """Slides that came before their patient's row, and bear the patient's barcode."""
        cases = {name_key(name): name for name in self.plan.site_of}
        for draft in self.drafts.values():
            if draft.case in self.stand_ins and not draft.entries:
                draft.case = cases.get(name_key(patient_in(draft.name)), draft.case)

    def _match_details(self) -> None:
        """A patient's row speaks for each of their slides, unless the slide's own row says otherwise."""
        rows = [row for row in self.plan.live_rows if row.details]
        tidy_details(rows, self.drafts.values())
        of_case: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            if not row.slide:
                of_case[row.case].append(row)
        for draft in self.drafts.values() if rows else ():
            own = [entry for entry in draft.entries if isinstance(entry, Row)]
            set_details(draft, _agreed(of_case.get(draft.case, [])) | _agreed(own))


def _agreed(rows: list[Row]) -> dict[str, str]:
    details: dict[str, str] = {}
    for row in rows:
        for role, value in row.details.items():
            if details.setdefault(role, value) != value:
                row.mark(Outcome.CONFLICT, f"An earlier row gives the {role} as {details[role]}, which is used.")
    return details


def _move_belongings(cohort_id: int, moved: list[Draft]) -> None:
    """Rows that name both a slide and its case follow the slide."""
    for batch in batches(moved):
        for relation in Slide._meta.related_objects:
            if issubclass(relation.related_model, BelongsToCase) and not relation.many_to_many:
                link = relation.field.name
                owner = Slide.objects.filter(pk=OuterRef(link)).values("case")
                rows = relation.related_model._default_manager.filter(
                    **{f"{link}__in": [draft["pk"] for draft in batch]}
                )
                rows.update(case=Subquery(owner))
        owner = Slide.objects.filter(cohort=cohort_id, name=OuterRef("slide_name")).values("case")
        for model in (Label, LabelChange):
            labels = model.objects.filter(task__cohort=cohort_id, slide_name__in=[draft.name for draft in batch])
            labels.update(case=Subquery(owner))
