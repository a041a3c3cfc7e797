"""The scan half of an import."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from cases.access import Visitor
from cases.bulk import update_rows
from cases.importing.plan import Outcome, Plan
from jobs.operations import enqueue
from mri.importing.doubts import doubt_visits
from mri.importing.sources import Source, Sources
from mri.importing.timepoints import set_timepoints
from mri.models import Scan
from mri.states import NO_SEQUENCE, NO_VISIT, WAITING, settle

SEVERAL_IDS = "This case's series bear different patient ids. All are taken, so check that they are of one person."


class ScanHalf:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder = plan, plan.options.folders.get("scans")
        self.due: list[tuple[Scan, Source]] = []
        self.retimed: list[Scan] = []

    def name_rows(self) -> None:
        """No table column names a scan."""

    def match(self) -> None:
        if not self.folder:
            return
        sources_of: dict[str, list[Source]] = defaultdict(list)
        for source in Sources(self.plan, Path(self.folder)).read():
            sources_of[source.entry.case].append(source)
        stored_of: dict[str, list[Scan]] = defaultdict(list)
        for scan in Scan.objects.filter(cohort=self.plan.cohort.pk).select_related("case").defer("case__columns"):
            stored_of[scan.case.name].append(scan)
        for case, sources in sources_of.items():
            self._time_case(sources, stored_of[case])
        doubt_visits(sources_of, stored_of)
        for case, sources in sources_of.items():
            self._match_case(sources, stored_of[case])
            if len({source.series.patient_id for source in sources if source.series}) > 1:
                sources[0].entry.mark(Outcome.CONFLICT, SEVERAL_IDS)
            if self.plan.site_of and case not in self.plan.site_of:
                sources[0].entry.mark(Outcome.ADDED, f"No table lists {case}, so it is a new case.")
        self.plan.counts["scans added"] = sum(scan.pk is None for scan, _ in self.due)
        self.plan.counts["scans changed"] = len({scan.pk for scan, _ in self.due if scan.pk} | _ids(self.retimed))

    def apply(self, case_ids: Mapping[str, int], user: Visitor | None) -> list[int]:
        cohort, options = self.plan.cohort, self.plan.options
        update_rows(self.retimed, ["timepoint"])
        for scan, source in self.due:
            scan.cohort, scan.case_id = cohort, case_ids[source.entry.case]
            scan.state, scan.reason, scan.stamp = Scan.State.PENDING, WAITING, source.stamp
            if source.path and not options.uploaded:
                scan.path = str(source.path)
        update_rows([scan for scan, _ in self.due if scan.pk], ["state", "reason", "stamp", "path"])
        Scan.objects.bulk_create(scan for scan, _ in self.due if not scan.pk)
        settle({scan.case_id for scan in self.retimed})
        if not self.due:
            return []
        title = f"Check {len(self.due):,} scan{'s' * (len(self.due) != 1)}"
        # The job finds its files again by their stamps, so that it need not record their names.
        scans = [[scan.pk, source.stamp, bool(source.series) or options.uploaded] for scan, source in self.due]
        return [
            enqueue("import-scans", title, cohort, user, folder=self.folder, uploaded=options.uploaded, scans=scans).pk
        ]

    def _time_case(self, sources: list[Source], stored: list[Scan]) -> None:
        before = [scan.timepoint for scan in stored]
        set_timepoints(sources, stored)
        self.retimed += [scan for scan, timepoint in zip(stored, before, strict=True) if scan.timepoint != timepoint]

    def _match_case(self, sources: list[Source], stored: list[Scan]) -> None:
        by_path, by_name = {scan.path: scan for scan in stored}, {scan.name: scan for scan in stored}
        taken = {by_path[str(source.path)].name for source in sources if str(source.path) in by_path}
        for source in sources:
            scan = by_path.get(str(source.path))
            if not scan:
                name = _free(source.name, taken)
                scan = by_name.get(name) or Scan(name=name, kind=source.kind, timepoint=source.timepoint)
            source.entry.slide = scan.name
            if scan.pk is None:
                scan.visit_key = source.visit_key
                scan.visit_words, scan.needs_visit = source.visit_words, source.needs_visit
                self.due.append((scan, source))
                guess = f"{scan.place}." if scan.kind else NO_SEQUENCE
                source.entry.mark(Outcome.ADDED, NO_VISIT.format(scan.visit_words) if scan.needs_visit else guess)
            else:
                self._meet_again(scan, source)

    def _meet_again(self, scan: Scan, source: Source) -> None:
        same_file = scan.path == str(source.path)
        usable = scan.state not in (Scan.State.PENDING, Scan.State.UNREADABLE) and Path(scan.path).is_file()
        if scan.stamp == source.stamp and (usable or (same_file and scan.state == Scan.State.UNREADABLE)):
            return
        if scan.stamp == source.stamp and scan.state == Scan.State.UNREADABLE and not scan.path:
            return
        if usable and not same_file and not self.plan.options.overwrite:
            if not (source.path and filecmp.cmp(source.path, scan.path, shallow=False)):
                source.entry.mark(
                    Outcome.CONFLICT,
                    "The case has a scan of this name from other files. Delete that, or import with overwriting.",
                )
            return
        self.due.append((scan, source))
        source.entry.mark(Outcome.CHANGED, "It is read again.")


def _ids(scans: list[Scan]) -> set[int]:
    return {scan.pk for scan in scans}


def _free(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        name = f"{wanted} ({(number := number + 1)})"
    taken.add(name)
    return name
