"""Takes a slide from a path to a state: its geometry, scale, tissue and quality."""

import copy
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import psutil
from django.db import transaction
from django.db.models import QuerySet

from cases.access import Visitor
from cases.bulk import batches
from cases.errors import Refused
from cases.models import Cohort, Site
from cases.store import disk_is_full
from jobs.models import Job
from jobs.operations import enqueue
from jobs.running import Run
from slides import files
from slides.copies import find_copies, keep_copies
from slides.imaging.likeness import likeness_of
from slides.imaging.quality import sharpness
from slides.imaging.reader import SlideError, SlideInfo, SlideReader
from slides.imaging.tissue import Tissue
from slides.models import Slide
from slides.tissue_masks import apply_corrections, detect_and_store, state_by_tissue

logger = logging.getLogger(__name__)

MAX_THREADS = 8
MAX_UNREADABLE_SHARE = 0.2
UNSET_MPP = 1000  # what TIFF writers leave when they know no resolution, or more
KILLED_ITS_READER = "Reading it ended the job's process. The file may be damaged, or too large for this machine."

_UNMEASURED = {
    **dict.fromkeys(("width", "height", "bounds", "tissue_mm2", "ink_mm2", "sharpness", "likeness")),
    "picture_key": "",
    "unreadable_tiles": 0,
    "corrections": "",
}
_FINDINGS = (*_UNMEASURED, "digest", "stamp", "converted", "mpp", "mpp_source")


def prepare(slide: Slide) -> None:
    """Updates the row and the object. A bad slide gets a state and a reason, and raises nothing."""
    _record(slide, examine(slide, slide.case.site.mpp))
    keep_copies(find_copies(slide.cohort_id))
    slide.refresh_from_db()


def prepare_later(slides: Iterable[Slide], user: Visitor | None) -> Job:
    """One job for one or more slides of a cohort."""
    slides = list(slides)
    ids = [slide.pk for slide in slides]
    for batch in batches(ids):
        waiting = Slide.objects.filter(pk__in=batch).exclude(state=Slide.State.EXCLUDED)
        waiting.update(state=Slide.State.PENDING, reason=Slide.WAITING)
    title = f"Prepare {len(ids):,} slide{'s' * (len(ids) != 1)}"
    return enqueue("prepare-slides", title, slides[0].cohort, user, slide_ids=ids)


def preparation_jobs(cohort: Cohort) -> QuerySet[Job]:
    """Those not finished yet, the oldest first."""
    return cohort.jobs.filter(kind="prepare-slides", state__in=Job.ACTIVE).order_by("pk")


def refuse_while_preparing(cohort: Cohort) -> None:
    """Slides that a stopped job left waiting hold nothing back: like any that are not ready, they are left out."""
    if (pending := cohort.slides.filter(state=Slide.State.PENDING).count()) and preparation_jobs(cohort).exists():
        raise Refused(f"{pending} of the cohort's slides are still being prepared. Try again when that job has ended.")


def work(run: Run, slide_ids: list[int]) -> None:
    wanted = set(slide_ids)
    slides = Slide.objects.filter(cohort=run.job.cohort_id).select_related("case__site").defer("case__columns")
    if run.job.attempt > 1:
        slides = slides.filter(state=Slide.State.PENDING)
    prepare_all(run, [slide for slide in slides if slide.pk in wanted])


def prepare_all(run: Run, slides: Sequence[Slide]) -> None:
    run.stage("Preparing slides", len(slides), "slides")
    # After a death, going one by one shows which slide is to blame.
    outcomes = _one_by_one(run, slides) if run.job.deaths else _in_threads(slides)
    for slide, examined in zip(slides, outcomes, strict=True):
        _record_at_site_scale(run, slide, examined)
        run.advance()
    copies = find_copies(run.job.cohort_id)
    with run.saving():
        keep_copies(copies)


def _in_threads(slides: Sequence[Slide]) -> Iterator[Slide]:
    """Threads read the files, a few slides ahead. They write no rows."""
    threads = min(MAX_THREADS, psutil.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        started = (pool.submit(examine, slide, slide.case.site.mpp) for slide in slides)
        running = list(islice(started, 2 * threads))
        while running:
            yield running.pop(0).result()
            running += islice(started, 1)


def _one_by_one(run: Run, slides: Sequence[Slide]) -> Iterator[Slide]:
    for slide in slides:
        try:
            with risking(run, f"slide {slide.pk}"):
                examined = examine(slide, slide.case.site.mpp)
        except SlideError as error:
            examined = _unmeasured(slide, state=Slide.State.UNREADABLE, reason=str(error))
        yield examined


@contextmanager
def risking(run: Run, item: str) -> Iterator[None]:
    """For work on one slide that may kill the process. Raises SlideError if it did so in an earlier attempt."""
    if run.was_killed_by(item):
        raise SlideError(KILLED_ITS_READER)
    with run.trying(item):
        yield


def _record_at_site_scale(run: Run, slide: Slide, examined: Slide) -> None:
    """A slide that depends on its site's scale is read again if that has changed since the job began."""
    while True:
        with run.saving():
            site_mpp = Site.objects.filter(cases__slides=slide.pk).values_list("mpp", flat=True).first()
            if not examined.width or examined.mpp_source not in ("", Slide.Scale.SITE) or examined.mpp == site_mpp:
                return _record(slide, examined)
        examined = examine(slide, site_mpp)


@transaction.atomic
def _record(before: Slide, examined: Slide) -> None:
    # If the file or scale was changed meanwhile, another job is on its way.
    row = Slide.objects.filter(pk=before.pk, path=before.path, mpp=before.mpp, mpp_source=before.mpp_source)
    findings = {name: getattr(examined, name) for name in _FINDINGS}
    if not row.exclude(state=Slide.State.EXCLUDED).update(**findings, state=examined.state, reason=examined.reason):
        row.update(**findings)
    if corrected := Slide.objects.filter(pk=before.pk, regions__isnull=False).first():
        apply_corrections(corrected)


def examine(original: Slide, site_mpp: float | None) -> Slide:
    """A measured copy. Nothing is saved, so the slide need not be in any cohort."""
    slide = _unmeasured(original)
    try:
        slide.state, slide.reason = _measure(slide, site_mpp)
    except SlideError as error:
        gone = not slide.path or isinstance(error.__cause__, FileNotFoundError)
        slide.state = Slide.State.MISSING if gone else Slide.State.UNREADABLE
        slide.reason = str(error).replace(f"{Path(slide.path).parent}/", "")
    except Exception as error:  # One odd file must not end the batch.
        if disk_is_full(error):
            raise
        logger.exception("Slide %s could not be prepared", slide.pk)
        slide.state, slide.reason = Slide.State.UNREADABLE, f"Reading it failed ({type(error).__name__}: {error})."
    return slide


def _unmeasured(original: Slide, **changes: str) -> Slide:
    slide = copy.copy(original)
    vars(slide).update(_UNMEASURED, **changes)
    return slide


def _measure(slide: Slide, site_mpp: float | None) -> tuple[str, str]:
    with _opened(slide) as reader:
        info = reader.info
        slide.width, slide.height, slide.bounds = info.width, info.height, list(info.bounds)
        _choose_scale(slide, info, site_mpp)
        if slide.mpp is None:
            return Slide.State.NEEDS_MPP, _why_no_scale(info)
        tissue = detect_and_store(slide, reader)
        damaged_share = reader.unreadable_tiles / _tiles_under(tissue, info)
        slide.tissue_mm2, slide.ink_mm2 = tissue.area_mm2, tissue.ink_mm2
        slide.sharpness = sharpness(reader, tissue, slide.mpp)
        slide.unreadable_tiles = reader.unreadable_tiles
        slide.likeness = likeness_of(reader, tissue)
    if damaged_share > MAX_UNREADABLE_SHARE:
        return Slide.State.UNREADABLE, f"{min(damaged_share, 1):.0%} of the image is damaged; copy the file again."
    return state_by_tissue(slide)


def _opened(slide: Slide) -> SlideReader:
    from slides.imaging.convert import open_as_it_is  # libvips stays out of the web process

    slide.stamp = files.file_stamp(Path(slide.path)) if slide.path else ""
    slide.digest = files.current_digest(slide)
    reader = open_as_it_is(Path(slide.path))
    slide.converted = reader is None
    if reader:
        return reader
    files.ensure_pyramid(slide)
    return SlideReader(files.readable_path(slide))


def _choose_scale(slide: Slide, info: SlideInfo, site_mpp: float | None) -> None:
    if slide.mpp_source in (Slide.Scale.SLIDE, Slide.Scale.TABLE):
        return
    if slide.mpp_source == Slide.Scale.IMPORT and not info.mpp:
        return
    slide.mpp = info.mpp or site_mpp
    slide.mpp_source = Slide.Scale.FILE if info.mpp else Slide.Scale.SITE if site_mpp else ""


def _why_no_scale(info: SlideInfo) -> str:
    stated = info.reported_mpp and info.reported_mpp < UNSET_MPP
    cause = f"an implausible scale ({info.reported_mpp:.3g} µm/px)" if stated else "no scale"
    return f"The file states {cause}. Set µm per pixel for the slide or its site, or import an mpp column."


def _tiles_under(tissue: Tissue, info: SlideInfo) -> int:
    """How many stored tiles the overview was read from."""
    level = info.levels[info.level_for(tissue.box.width / tissue.mask.shape[1])]
    across = math.ceil(tissue.box.width / level.downsample / level.tile_width)
    return across * math.ceil(tissue.box.height / level.downsample / level.tile_height)
