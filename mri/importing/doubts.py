"""Holds back a scan whose names have a word that may stand for a visit, such as Kontrolle, until a person says which.

No list of such words could be whole, so they are known by their place: a folder of their own under the case, a word
between the id and the sequence, or what tells apart two scans of one sequence.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from mri.importing.guessing import LOOSE_DATE, unknown_words
from mri.importing.matching import stem_of
from mri.importing.sources import Source
from mri.models import BASELINE, WORDS_LENGTH, Scan

_SHORTEST_TELLING_WORD = 4  # shorter ones are the scanner's, as in t1_se_tra


def doubt_visits(sources_of: Mapping[str, Sequence[Source]], stored_of: Mapping[str, Sequence[Scan]]) -> None:
    """Once timepoints are set. Words that a person has placed before mean the same again."""
    stored = [scan for scans in stored_of.values() for scan in scans if scan.visit_words]
    placed: dict[str, set[int]] = defaultdict(set)
    for scan in stored:
        placed[scan.visit_words] |= set() if scan.needs_visit else {scan.timepoint}
    doubtful = {word for words in placed for word in words.split()}
    assumed = {case: [source for source in sources if _is_assumed(source)] for case, sources in sources_of.items()}
    for case, sources in assumed.items():
        suspects = {word for source in sources for word in source.visit_like}
        dates = set(filter(LOOSE_DATE.fullmatch, suspects))
        only_visit = len(dates) == 1 and not stored_of.get(case) and len(sources) == len(sources_of[case])
        doubtful |= suspects - dates if only_visit and all(dates <= set(each.words) for each in sources) else suspects
        doubtful |= _telling_words(sources, stored_of.get(case, ()))
    for source in (source for sources in assumed.values() for source in sources):
        source.visit_words = " ".join(word for word in source.words if word in doubtful)[:WORDS_LENGTH].strip()
        if len(timepoints := placed.get(source.visit_words, set())) == 1:
            (source.timepoint,), source.visit_key = timepoints, ""
        else:
            source.needs_visit = bool(source.visit_words)


def _is_assumed(source: Source) -> bool:
    return source.timepoint == BASELINE and source.hint.baseline is None


def _telling_words(sources: Sequence[Source], stored: Sequence[Scan]) -> set[str]:
    names_of = defaultdict(list)
    for source in sources:
        names_of[source.kind].append(set(source.words))
    arriving = {str(source.path) for source in sources} | {source.stamp for source in sources}
    telling = set()
    for kind in names_of.keys() & set(Scan.SEQUENCES):
        offered = set.union(*names_of[kind])
        for scan in stored:
            if scan.kind == kind and scan.is_usable and not arriving & {scan.path, scan.stamp}:
                names = (scan.name, stem_of(Path(scan.path)), *Path(scan.path).parent.parts)
                names_of[kind].append({word for name in names for word in unknown_words(name)})
        telling |= offered - set.intersection(*names_of[kind])
    return {word for word in telling if len(word) >= _SHORTEST_TELLING_WORD or not (word.isalpha() or word.isdigit())}
