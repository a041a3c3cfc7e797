"""Each slide's tissue: as detected, and as its regions correct it. Both are cached under what made them."""

from collections.abc import Iterable
from pathlib import Path

from django.db.models import QuerySet

from cases import store, traces
from slides.files import confirm_unchanged, open_slide
from slides.imaging import tissue
from slides.imaging.reader import SlideReader
from slides.imaging.tissue import Polygon, Tissue
from slides.models import Region, Slide

SMALLEST_SECTION_UM = 100
NONE_FOUND = "No tissue was found. Check the picture and its scale, or draw the tissue in the viewer."
NONE_LEFT = "Its regions leave no tissue. Change or delete those that remove tissue or limit the patches."


def tissue_key(slide: Slide) -> str:
    return _key(slide, slide.corrections)


def tissue_keys(slide: Slide) -> set[str]:
    """As detected, and as corrected."""
    return {_key(slide, ""), tissue_key(slide)}


def tissue_of(slide: Slide) -> Tissue:
    """Where patches are taken. Raises SlideError if the mask must be rebuilt and cannot be."""
    if not slide.corrections:
        return detected(slide)
    try:
        return Tissue.load(_mask_path(slide, slide.corrections))
    except FileNotFoundError:
        return _correct_and_store(slide)


def detected(slide: Slide) -> Tissue:
    try:
        return Tissue.load(_mask_path(slide))
    except FileNotFoundError:
        with open_slide(slide) as reader:
            return detect_and_store(slide, reader)


def detect_and_store(slide: Slide, reader: SlideReader) -> Tissue:
    found = tissue.detect_tissue(reader, slide.mpp or 0)
    confirm_unchanged(slide)
    return _stored(found, slide)


def apply_corrections(slide: Slide) -> None:
    """Brings the row and the object up to date with the slide's regions. Call it in a transaction, on a fresh row."""
    corrections = _fingerprint(_corrections(slide).values_list("key", flat=True))
    if corrections == slide.corrections:
        return
    slide.corrections = corrections
    if slide.tissue_mm2 is not None:
        found = tissue_of(slide)
        slide.tissue_mm2, slide.ink_mm2 = found.area_mm2, found.ink_mm2
        if slide.state in (Slide.State.READY, Slide.State.NO_TISSUE):
            slide.state, slide.reason = state_by_tissue(slide)
    slide.save(update_fields=["corrections", "tissue_mm2", "ink_mm2", "state", "reason"])


def state_by_tissue(slide: Slide) -> tuple[str, str]:
    if slide.tissue_mm2:
        return Slide.State.READY, ""
    if slide.corrections:
        return Slide.State.NO_TISSUE, NONE_LEFT
    width, height = ((side or 0) * (slide.mpp or 0) for side in (slide.width, slide.height))
    too_small = f"The picture is only {width:.0f} by {height:.0f} µm, too small to hold a section. Check its scale."
    return Slide.State.NO_TISSUE, too_small if max(width, height) < SMALLEST_SECTION_UM else NONE_FOUND


def _corrections(slide: Slide) -> QuerySet[Region]:
    # Never an annotation: if outlines of a class moved the patches, the patches would give the label away.
    return Region.objects.filter(slide=slide.pk, digest=slide.digest).exclude(purpose=Region.Purpose.ANNOTATION)


def _fingerprint(keys: Iterable[str]) -> str:
    distinct = sorted(set(keys))
    return store.fingerprint(distinct) if distinct else ""


def _correct_and_store(slide: Slide) -> Tissue:
    regions = list(_corrections(slide))

    def polygons(purpose: str) -> list[Polygon]:
        return [polygon for region in regions if region.purpose == purpose for polygon in region.polygons]

    found = detected(slide).corrected(
        polygons(Region.Purpose.ADD), polygons(Region.Purpose.REMOVE), polygons(Region.Purpose.LIMIT) or None
    )
    # Stored under these regions' own fingerprint, since `slide` may be older than they are.
    return _stored(found, slide, _fingerprint(region.key for region in regions))


def _stored(found: Tissue, slide: Slide, corrections: str = "") -> Tissue:
    traces.note(slide.digest, "tissue", _key(slide, corrections))
    with store.writing(_mask_path(slide, corrections)) as draft:
        found.save(draft)
    return found


def _key(slide: Slide, corrections: str) -> str:
    return store.fingerprint("tissue", slide.digest, slide.mpp, tissue.VERSION, *filter(None, [corrections]))


def _mask_path(slide: Slide, corrections: str = "") -> Path:
    return store.cached("tissue", _key(slide, corrections), ".npz")
