"""Radiomics of a case's baseline scans, computed once and cached."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from cases import store, traces
from cases.errors import Refused
from jobs.running import Run
from mri.imaging.errors import ScanError
from mri.models import Scan
from mri.visit_files import visit_key

TUMOUR = Scan.Kind.TUMOUR_MASK.value
BINS = 32
VERSION = 1  # Raise it when a change to mri.imaging.radiomics alters the result.


def refuse_without_mirp() -> None:
    if find_spec("mirp") is None:
        advice = "Install Coverslip with its `radiomics` extra, or import a table of radiomics instead."
        raise Refused(f"Computing radiomics needs mirp, which is not installed. {advice}", "radiomics")


@cache
def _recipe() -> tuple[object, ...]:
    return VERSION, BINS, version("mirp")


def cache_key(scans: Mapping[str, Scan], sequence: str) -> str:
    return store.fingerprint(_recipe(), visit_key(scans), sequence)


def compute(run: Run | None, scans: Mapping[str, Scan], sequence: str, key: str) -> None:
    """Within the tumour mask, on the preprocessed sequence at 1 mm. Raises ScanError with the cause."""
    from mri.imaging.radiomics import radiomics_of
    from mri.preprocessing import prepared

    if _path(key).exists():
        return
    if key != cache_key(scans, sequence):
        raise ScanError("Its scans, or the software that reads them, changed after the launch.")
    visit = prepared(run, scans, sequences=[sequence])
    features = radiomics_of(visit.image(sequence), visit.image(TUMOUR), BINS)
    for scan in scans.values():
        traces.note(scan.digest, "radiomics", key)
    with store.writing(_path(key)) as draft:
        draft.write_text(json.dumps(features))


def cached_features(key: str) -> dict[str, float]:
    return json.loads(_path(key).read_text())


def _path(key: str) -> Path:
    return store.cached("radiomics", key, ".json")
