"""What the name of a file, a folder or a series says of its sequence, its visit and its case."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mri.models import BASELINE, Scan


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)


_GAP = r"[-_. ]?"
_AGENT = r"c|ce|gd|gad|gado|gadolinium|km|contrast|post(?:contrast|gd|gad)?"
_FORM = r"(?:[23]d)?(?:ax|sag|cor|tra)?"
_T1 = _word(rf"{_FORM}[sec]?t1(?:wi?|n|pre|{_AGENT}|w(?:{_AGENT}))?(?:mpr|se|tse|ffe|tfe)?|mp{_GAP}rage|f?spgr|bravo")
_ENHANCED = _word(rf"{_FORM}(?:t1w?(?:{_AGENT})|ct1)|(?:{_AGENT})(?![-_. ]?op)|t1w?\+c")
_PLAIN = _word(rf"(?:pre|non?|without|wo|ohne|sans)(?:{_GAP}(?:{_AGENT}))?(?!{_GAP}op)|t1n|t1pre|native?")
_T2 = _word(rf"{_FORM}[se]?t2(?:wi?|tse|fse)?")
_FLAIR = _word(rf"{_FORM}(?:t2w?)?flair|fla|t2f|dark{_GAP}fluid|da-fl|tirm")
_BRAIN_MASK = _word(rf"(?:brain|bet){_GAP}(?:mask|seg)|mask{_GAP}brain")
_TUMOUR_MASK = _word(rf"(?:tumou?r|lesion){_GAP}(?:mask|seg|labels?)|segm?|segmentation|glistrboost")
_SOME_MASK = _word(r"mask|labels?|roi")
_TUMOUR = _word(r"tumou?r|lesion|gtv")
_OTHER = _word(
    rf"t2{_GAP}star|t2(?=\*)|t[12]{_GAP}map|dwi|dti|adc|diff(?:usion)?|swi|bold|fmri|perf(?:usion)?|dsc|dce|asl|tof"
    r"|locali[sz]er|scout|survey|subtraction"
)
_FILLER = _word(
    r"dicoms?|dcm|nii|nifti|anat|mri?|scans?|images?|img|data|raw|brain|head|ax|axial|sag|sagittal|cor|coronal|[23]d"
    rf"|(?:se|st|series|study){_GAP}\d*"
)
_STUDY = _word(rf"study{_GAP}(\d+)")
_PROCESSING = _word(
    rf"(?:pre)?processed|(?:co)?registered|(?:un|skull{_GAP})?stripped|resampled|normali[sz]ed|structural|orig(?:inal)?"
    rf"|bias(?:{_GAP}(?:field|corr(?:ected)?))?|n[34](?:itk)?|norm|corrected|defaced|denoised|warped"
    r"|masks|segmentations|niftis|sub|(?:acq|ce|rec|run|desc|space|label|res|echo|part)-[a-z\d]+"
)

_TREATMENT = r"op(?:erative)?|surgery|treatment|therapy|tx|rt|chemo"
# The folders of DICOM series are never stored, so nobody can be asked about them as about other words.
_LATER_ELSEWHERE = r"progression|recurrent|rezidiv|verlauf|nachsorge|r[ée]cidiv[ea]|suivi|seguimiento"
_FIRST_VISIT = _word(rf"(?:ses-)?(?:baseline|pre{_GAP}(?:{_TREATMENT}))|ses-(?:pre|bl)")
_LATER_VISIT = _word(
    rf"(?:(?:ses-)?(?:follow{_GAP}up|fu|post{_GAP}(?:{_TREATMENT})|recurrence|relapse|{_LATER_ELSEWHERE})|ses-post)"
    rf"(?:{_GAP}(?P<number>\d\d?))?"
)
_TIMED_VISIT = _word(rf"(?:(?:ses-)?(?:week|month){_GAP}|ses-[mw])\d{{1,3}}|(?:ses-)?\d{{1,3}}-?(?:week|month)s?")
_NUMBERED_VISIT = _word(rf"(?:ses-[a-z]*|(?:ses|session|visit|tp|time{_GAP}point){_GAP})(?P<number>\d{{1,14}})")
_LARGEST_COUNT = 99  # a larger number is a date or a code, and says nothing of earlier visits
_DATED_VISIT = _word(r"(?P<number>(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?(?:0[1-9]|[12]\d|3[01]))")
LOOSE_DATE = _word(r"(?:19|20)\d\d[._]\d\d[._]\d\d|\d\d[-._]\d\d[-._](?:19|20)\d\d")  # orders no visits

_NO_ID = (_T1, _T2, _FLAIR, _BRAIN_MASK, _TUMOUR_MASK, _SOME_MASK, _TUMOUR, _OTHER, _FILLER)
_VISITS = (_FIRST_VISIT, _LATER_VISIT, _TIMED_VISIT, _NUMBERED_VISIT, _DATED_VISIT)


class VisitHint(NamedTuple):
    """Either a timepoint, or text by which a case's visits can be sorted. `label` is what the name said.

    `baseline` is None unless the names say whether this is the baseline: month 6 is not, even as a case's only visit.
    """

    label: str = ""
    timepoint: int | None = None
    order: str = ""
    baseline: bool | None = None


def guess_kind(names: Sequence[str], contrast: bool = False) -> str:
    """From the first name that says anything. Empty where a guess could as well be wrong."""
    for name in (_FIRST_VISIT.sub("", _LATER_VISIT.sub("", name)) for name in names):  # ses-post is no contrast
        if _BRAIN_MASK.search(name):
            return Scan.Kind.BRAIN_MASK
        if _TUMOUR_MASK.search(name) or (_SOME_MASK.search(name) and _TUMOUR.search(name)):
            return Scan.Kind.TUMOUR_MASK
        if _SOME_MASK.search(name) or _OTHER.search(name):
            return ""
        t1, t2, flair = (pattern.search(name) for pattern in (_T1, _T2, _FLAIR))
        if t1 and (t2 or (flair and flair.start() < t1.start())):
            return ""  # such as flair_to_t1
        if t1:
            enhanced = (contrast or _ENHANCED.search(name)) and not _PLAIN.search(name)
            return Scan.Kind.T1GD if enhanced else Scan.Kind.T1
        if flair or t2:
            return Scan.Kind.FLAIR if flair else Scan.Kind.T2
    return ""


def is_other_sequence(description: str) -> bool:
    return bool(_OTHER.search(description))


def guess_visit(names: Sequence[str]) -> VisitHint:
    """From the first name that says anything. In followup/2021-03-04, the folder says what the date cannot."""
    hints = [hint for hint in map(_visit_in, names) if hint.label]
    baseline = next((hint.baseline for hint in hints if hint.baseline is not None), None)
    return hints[0]._replace(baseline=baseline) if hints else VisitHint()


def _visit_in(name: str) -> VisitHint:
    if match := _FIRST_VISIT.search(name):
        return VisitHint(match[0], BASELINE, baseline=True)
    if match := _LATER_VISIT.search(name):
        return VisitHint(match[0], max(int(match["number"] or 1), 1), baseline=False)
    if match := _TIMED_VISIT.search(name):
        number = re.sub(r"\D", "", match[0])
        return VisitHint(match[0], order=number.zfill(14), baseline=int(number) == 0)
    if match := _NUMBERED_VISIT.search(name) or _DATED_VISIT.search(name):
        number = match["number"].replace("-", "")
        later = 1 < int(number) <= _LARGEST_COUNT
        return VisitHint(match[0], order=number.zfill(14), baseline=False if later else None)
    return VisitHint()


def unknown_words(name: str) -> list[str]:
    """In lower case, all that says nothing known of a sequence, a mask or a visit."""
    studies = [f"study{match[1]}" for match in _STUDY.finditer(name)]  # filler in an id, but not under one
    dates = LOOSE_DATE.findall(name)
    for pattern in (LOOSE_DATE, *_VISITS, _PROCESSING, *_NO_ID, _PLAIN, _ENHANCED):
        name = pattern.sub(" ", name)
    return [*studies, *dates, *re.findall(r"[^\W_]+", name.casefold())]


def before_sequence(name: str) -> str:
    return name[: min((match.start() for each in (_T1, _T2, _FLAIR) if (match := each.search(name))), default=0)]


def id_in(name: str) -> str:
    """What comes before the first word for a sequence or a visit: P01 in P01_ses-2_T1w, and nothing in ax_t1."""
    ends = [match.start() for pattern in (*_NO_ID, *_VISITS) for match in pattern.finditer(name)]
    if 0 in ends:  # The id may follow instead, as in t1_P01, or begin with such a word, as in MR_017.
        rest = name
        for pattern in (*_VISITS, *_NO_ID[:-1]):
            rest = pattern.sub("", rest)
        if rest == name or not rest.startswith(tuple("-_. ")):
            return rest.strip("-_. ") if re.search(r"\d", _FILLER.sub("", rest)) else ""
        rest = _FILLER.sub("", rest).strip("-_. ")
        return rest if re.fullmatch(r"[^\W\d_]*[-_]?\d{2,}|[A-Z]+\d+", rest) else ""
    return name[: min(ends, default=len(name))].strip("-_. ")
