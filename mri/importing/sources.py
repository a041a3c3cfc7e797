"""What a folder offers: a source for each scan, with its case and guesses, and an entry for all that is skipped.

The names of DICOM files and of their folders often hold the patient's name, so the report never repeats them.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cases import store
from cases.importing.plan import Entry, Outcome, Plan
from cases.importing.rows import MAX_ID_LENGTH
from cases.names import tidy
from cases.visits import patient_and_visit
from mri.imaging.dicom_headers import Series
from mri.imaging.discovery import TABLE, Findings, find_scans
from mri.importing.guessing import VisitHint, before_sequence, guess_kind, guess_visit, is_other_sequence, unknown_words
from mri.importing.matching import Matcher, Owner, Unmatched, stem_of
from mri.models import BASELINE

MAX_NAME_LENGTH = 200


@dataclass(eq=False)
class Source:
    """A NIfTI file's `path`, or a DICOM `series`."""

    entry: Entry
    name: str
    kind: str
    hint: VisitHint
    stamp: str
    path: Path | None = None
    series: Series | None = None
    timepoint: int = BASELINE
    visit_key: str = ""
    words: Sequence[str] = ()  # of its names, with no known meaning
    visit_like: Sequence[str] = ()  # those that stand where a visit would
    visit_words: str = ""
    needs_visit: bool = False


def nifti_stamp(path: Path, uploaded: bool) -> str:
    """An upload's time says only when it was sent, so its content counts."""
    if not uploaded:
        return store.fingerprint(path.stat().st_size, path.stat().st_mtime_ns)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class Sources:
    def __init__(self, plan: Plan, root: Path) -> None:
        self.plan, self.root, self.options = plan, root, plan.options
        self.found: Findings = find_scans(root, plan.allowed)
        self.matcher = Matcher(plan.site_of, self.found, root, named_root=not self.options.uploaded)
        self.given = self.matcher.named(tidy(self.options.case)) if tidy(self.options.case) else None
        self.series_under: dict[str, list[Series]] = defaultdict(list)
        for series in self.found.series.values():
            self.series_under[self._top(series.folder)].append(series)
        self.top_folders = sorted(self.series_under)

    def read(self) -> list[Source]:
        self._report_skipped()
        # Of two files for one sequence the first is used, and a_T1 is likelier meant than a_T1_unstripped.
        niftis = sorted(self.found.niftis, key=lambda path: len(path.name))
        sources = [*map(self._nifti, niftis), *map(self._series, self.found.series.values())]
        return _counted_alike([source for source in sources if source])

    def _nifti(self, path: Path) -> Source | None:
        def identifies(name: str) -> bool:
            """Converters name their files after the DICOM headers."""
            return any(each.is_identified_by(name) for each in self.series_under.get(self._top(path.parent), ()))

        shown = ("…" if identifies(part) else part for part in path.relative_to(self.root).parts)
        self.plan.files.append(entry := Entry("/".join(shown)))
        try:
            owner = _checked(self.given or self.matcher.of_nifti(path))
            if not self.given and owner.case not in self.plan.site_of and identifies(owner.case):
                raise Unmatched("It is named after a DICOM header. Import a table that lists the id, or rename it.")
        except Unmatched as problem:
            entry.mark(Outcome.SKIPPED, str(problem))
            return None
        stem = stem_of(path)
        names = self._names(owner, path.parent, stem)
        hint = _visit(owner, names)
        name = stem if hint.label in stem else f"{hint.label}/{stem}"
        if identifies(name.replace(owner.spelt, "", 1)):
            name, hint = (
                f"nifti-{store.fingerprint(name)[:8]}",
                VisitHint(timepoint=hint.timepoint, baseline=hint.baseline),
            )
        entry.case, stamp = owner.case, nifti_stamp(path, self.options.uploaded)
        source = Source(entry, name[-MAX_NAME_LENGTH:], guess_kind(names[:2]), hint, stamp, path.resolve())
        given = [stem, *(each.name for each in self.matcher.folders_of(path.parent) if each != self.root)]
        if self.matcher.named_root and _without(owner, self.root.name) is not None:
            given.append(self.root.name)
        source.words, source.visit_like = _unknown_words(owner, ["" if identifies(each) else each for each in given])
        return source

    def _series(self, series: Series) -> Source | None:
        top = self._top(series.folder)
        place = f" in DICOM folder {self.top_folders.index(top) + 1}" if top and len(self.top_folders) > 1 else ""
        files = f"{len(series.planes):,} file{'s' * (len(series.planes) != 1)}"
        self.plan.files.append(entry := Entry(f"DICOM series {series.number}{place}, {files}"))
        try:
            if series.modality != "MR":
                raise Unmatched("It is DICOM, but not an MR image.")
            if is_other_sequence(series.description):
                raise Unmatched("By its description it is a localiser, or a sequence that no method here uses.")
            if self.given and len({each.patient_id for each in self.found.series.values()}) > 1:
                raise Unmatched("These series are of several patients, so they cannot all go to one case.")
            owner = _checked(self.given or self.matcher.of_series(series))
        except Unmatched as problem:
            entry.mark(Outcome.SKIPPED, str(problem))
            return None
        names = self._names(owner, series.folder)
        # A folder that is named for a sequence is a person's word, and counts for more than the scanner's.
        by_folder, by_header = guess_kind(names[:1], series.contrast), guess_kind([series.description], series.contrast)
        kind = by_header if by_header.startswith(by_folder) else by_folder
        entry.case, name = owner.case, f"series-{series.number}-{series.key[:8]}"
        return Source(entry, name, kind, _visit(owner, names), series.stamp, series=series)

    def _names(self, owner: Owner, folder: Path, *stem: str) -> list[str]:
        """From the scan outwards, less the case's id, in which T2 or a date means nothing."""
        names = [*stem, *(each.name for each in self.matcher.folders_of(folder))]
        return [name.replace(owner.spelt, "", 1) for name in names]

    def _top(self, folder: Path) -> str:
        return next(iter(folder.relative_to(self.root).parts), "")

    def _report_skipped(self) -> None:
        unnamed: Counter[str] = Counter()
        for path, reason in self.found.skipped:
            if path.name in (table["name"] for table in self.plan.tables):
                continue
            is_table = reason == TABLE and path.parent == self.root
            if (self.found.series and not is_table) or path.suffix.lower() in (".dcm", ".ima"):
                unnamed[reason] += 1
            else:
                name = path.relative_to(self.root).as_posix().encode(errors="replace").decode()
                self.plan.files.append(Entry(name, outcome=Outcome.SKIPPED, reason=reason))
        for reason, count in unnamed.items():
            source = f"{count:,} file{'s' * (count != 1)} among the DICOM"
            self.plan.files.append(Entry(source, outcome=Outcome.SKIPPED, reason=reason))


def _counted_alike(sources: list[Source]) -> list[Source]:
    """Where any case has a visit 0, every case's visit 1 is a follow-up."""
    if any(source.hint.order and int(source.hint.order) == 0 for source in sources):
        for source in sources:
            if source.hint.order and int(source.hint.order) == 1 and source.hint.baseline is None:
                source.hint = source.hint._replace(baseline=False)
    return sources


def _without(owner: Owner, name: str) -> str | None:
    """None unless the name holds the case's id."""
    rest, count = re.subn(rf"(?i)(?<![^\W_]){re.escape(owner.spelt)}(?![^\W_])", " ", name, count=1)
    return rest if count else None


def _unknown_words(owner: Owner, names: list[str]) -> tuple[list[str], list[str]]:
    """All of them, and those that stand where a visit would. `names` run from the file's own outwards."""
    rests = [_without(owner, name) for name in names]
    stem, *folders = (name if rest is None else rest for name, rest in zip(names, rests, strict=True))
    under_case = max((place for place, rest in enumerate(rests) if rest is not None), default=0)
    suspects = [folder for folder in folders[:under_case] if not guess_kind([folder])]
    suspects += [before_sequence(stem)] if rests[0] is not None else []
    words = dict.fromkeys(word for name in (*reversed(folders), stem) for word in unknown_words(name))
    return list(words), [word for name in suspects for word in unknown_words(name)]


def _checked(owner: Owner) -> Owner:
    if len(owner.spelt) > MAX_ID_LENGTH:
        raise Unmatched(f"Its case id is longer than {MAX_ID_LENGTH} characters.")
    return owner


def _visit(owner: Owner, names: list[str]) -> VisitHint:
    _, visit, baseline = patient_and_visit(owner.spelt)
    if not visit:
        return guess_visit(names)
    # UPENN-GBM counts 11, 21, 31, and BraTS 000, 001, 002.
    later = int(visit[0]) - 1 if len(visit) == 2 else int(visit[1:])
    return VisitHint(owner.spelt, BASELINE if baseline else max(later, 1), baseline=baseline)
