"""Takes a visit's scans to what models read, and caches each stage."""

import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import SimpleITK as sitk

from cases import store, traces
from jobs.running import Run
from mri.imaging.errors import ScanError
from mri.imaging.reading import read_volume, volume_digest
from mri.imaging.visit import Visit
from mri.models import Scan
from mri.prepared import SIZE, Prepared
from mri.visit_files import visit_key

__all__ = ["Prepared", "ScanError", "prepared"]

KILLED_ITS_JOB = "Preprocessing ended the job's process. A scan may be damaged, or too large for this machine."


def prepared(
    run: Run | None, scans: Mapping[str, Scan], size: int = SIZE, sequences: Collection[str] | None = None
) -> Prepared:
    """Preprocesses what the cache lacks. Raises ScanError with the cause.

    Give all of a visit's scans, masks too, so that each sequence is aligned to T1Gd and every caller shares the work.
    `sequences` names those that will be read, if not all: the others then cost nothing.
    """
    result = Prepared(visit_key(scans), size)
    wanted = [kind for kind in Scan.SEQUENCES if kind in scans] if sequences is None else sequences
    if absent := [kind for kind in wanted if kind not in scans]:
        raise ScanError(f"There is no {' or '.join(absent)} scan.")
    for scan in scans.values():
        traces.note(scan.digest, "scans", result.visit_key)
        traces.note(scan.digest, "scan-cubes", result.key)
    missing = [kind for kind in wanted if not result.has(kind)]
    if not missing and result.has_frame(scans):
        return result
    if run is None:
        _make(result, scans, missing)
    elif run.was_killed_by(result.visit_key):
        raise ScanError(KILLED_ITS_JOB)
    else:
        with run.trying(result.visit_key):
            _make(result, scans, missing)
    return result


def read_unchanged(scan: Scan) -> sitk.Image:
    image = read_volume(scan.path)
    if volume_digest(image) != scan.digest:
        raise ScanError("The file has changed since it was imported. Import it again.")
    return image


def _make(result: Prepared, scans: Mapping[str, Scan], missing: list[str]) -> None:
    visit = Visit(scans, lambda kind: read_unchanged(scans[kind]))
    if not result.has_frame(scans):
        _make_frame(result, visit)
    brain = result.image(Scan.Kind.BRAIN_MASK)
    visit.image(visit.reference)  # before the threads, which all need it

    def make_sequence(kind: str) -> None:
        _write(visit.normalised(kind, brain, visit.transform(kind, brain)), result.path(kind))

    with ThreadPoolExecutor(len(Scan.SEQUENCES)) as pool:
        list(pool.map(make_sequence, missing))


def _make_frame(result: Prepared, visit: Visit) -> None:
    frame = visit.frame()
    _write(frame.brain, result.path(Scan.Kind.BRAIN_MASK))
    if frame.tumour is not None:
        _write(frame.tumour, result.path(Scan.Kind.TUMOUR_MASK))
    facts = {
        "reference": visit.reference,
        "mask_source": frame.source,
        "brain_only": frame.brain_only,
        "brain_ml": int(sitk.GetArrayViewFromImage(frame.brain).sum()) / 1000,
    }
    with store.writing(result.facts_path) as draft:
        draft.write_text(json.dumps(facts))


def _write(image: sitk.Image, path: Path) -> None:
    with store.writing(path) as draft:
        sitk.WriteImage(image, draft, useCompression=True, compressionLevel=1)
