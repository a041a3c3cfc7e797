"""Gives slides their feature files, reusing those that the cache holds."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cases import store, traces
from cases.errors import refusing
from jobs.running import Run
from slides.files import confirm_unchanged, open_slide
from slides.imaging.grid import PatchGrid, patch_grid
from slides.imaging.patches import PatchReader, reading_mark
from slides.imaging.reader import Box, SlideError, SlideReader
from slides.models import Slide
from slides.preparation import risking
from slides.tissue_masks import tissue_of
from training.encoders.models import StoredEncoder
from training.encoders.registry import Entry, encoder_by_key
from training.learning import stain
from training.learning.devices import describe, pick_device
from training.learning.encoders import EncoderError, Recipe
from training.learning.extraction import Encoder, extract_features
from training.learning.feature_files import FeatureError, read_info
from training.stains import stain_of

logger = logging.getLogger(__name__)

MOST_UNREADABLE_TILES_PER_PATCH = 0.05


@dataclass(frozen=True)
class Features:
    key: str
    patches: int
    mpp: float
    stain_fault: str = ""  # why its stain could not be normalised

    @property
    def path(self) -> Path:
        return store.cached("features", self.key, ".h5")


@dataclass(frozen=True)
class Extractor:
    """A recipe, loaded: the only way from a slide to its patches and their encoder."""

    recipe: Recipe
    entry: Entry
    device: torch.device
    fingerprint: str  # of the weights, the input transform and the stain normalisation
    _encoder: Encoder | None  # imported features have none

    @property
    def device_name(self) -> str:
        return describe(self.device)

    def grid(self, slide: Slide, reader: SlideReader, overlap: float = 0, within: Box | None = None) -> PatchGrid:
        if slide.mpp is None:
            raise SlideError("Its scale is not known.")
        tissue, side = tissue_of(slide), self.entry.preset.patch_px
        return patch_grid(
            tissue.mask, tissue.box, reader.info, slide.mpp, self.recipe.mpp, side, overlap, within, tissue.off_limits
        )

    def encoder_for(self, slide: Slide, reader: SlideReader) -> Encoder:
        """With this slide's stain normalisation in front of it."""
        self.entry.require_network()
        assert self._encoder
        fitted = stain_of(slide, reader, self.recipe.stain).map
        recolour = fitted.on(torch, device=self.device) if fitted else None
        return replace(self._encoder, recolour=recolour, fingerprint=self.fingerprint)


def load_encoder(recipe: Recipe) -> Extractor:
    entry = encoder_by_key(recipe.encoder)
    if entry.imported:
        return Extractor(recipe, entry, pick_device(), entry.key, None)
    with refusing(EncoderError):
        encoder = Encoder.load(entry.preset)
    return Extractor(recipe, entry, encoder.device, encoder.fingerprint + stain_mark(recipe.stain), encoder)


def stain_mark(method: str) -> str:
    """The end of a fingerprint."""
    return "" if method == "none" else f"+{method}{stain.VERSION}"


def features_for(run: Run, slides: Sequence[Slide], extractor: Extractor) -> dict[int, Features | SlideError]:
    """Each slide's features, or why it has none, by its id. A bad slide costs only itself."""
    found: dict[int, Features | SlideError] = {}
    imported = extractor.entry.stored if extractor.entry.imported else None
    run.stage("Fetching imported features" if imported else "Laying out patches", len(slides), "slides")
    for slide in slides:
        with _noting_failure(found, slide), risking(run, slide.digest):
            if imported:
                found[slide.pk] = _fetch(imported, slide)
            else:
                with open_slide(slide) as reader:
                    found[slide.pk] = _lay_out(slide, reader, extractor)[1]
        run.advance()

    wanted = [(slide, features) for slide in slides if isinstance(features := found[slide.pk], Features)]
    missing = [(slide, features) for slide, features in wanted if not features.path.exists()]
    total, to_do = (sum(features.patches for _, features in pairs) for pairs in (wanted, missing))
    run.stage(f"Extracting features on {extractor.device_name}", total, "patches", total - to_do)
    for slide, _ in missing:
        with _noting_failure(found, slide), risking(run, slide.digest), open_slide(slide) as reader:
            grid, features = _lay_out(slide, reader, extractor)
            found[slide.pk] = features
            if features.path.exists():  # a copy of an earlier slide
                run.advance(features.patches)
            else:
                encoder = extractor.encoder_for(slide, reader)
                encoder.expect(to_do)
                _extract(slide, reader, grid, encoder, features.path, run.advance)
    return found


def _lay_out(slide: Slide, reader: SlideReader, extractor: Extractor) -> tuple[PatchGrid, Features]:
    grid = extractor.grid(slide, reader)
    if not len(grid.coords):
        raise SlideError("No tissue was found.")
    # The patches' places stand for the mask and for the way the grid is laid.
    places = hashlib.sha256(grid.coords.tobytes()).hexdigest()
    fitted = stain_of(slide, reader, extractor.recipe.stain)
    colour = vars(fitted.map) if fitted.map else "as stored"
    reading = filter(None, [reading_mark(reader, grid)])
    key = store.fingerprint(slide.digest, places, grid.size, grid.mpp, colour, extractor.fingerprint, *reading)
    return grid, Features(key, len(grid.coords), grid.mpp, fitted.fault)


def _fetch(encoder: StoredEncoder, slide: Slide) -> Features:
    kept = encoder.features_path(slide.digest)
    try:
        info = read_info(kept)
    except FeatureError as error:
        raise SlideError(f"{encoder} holds no features of it.") from error
    features = Features(store.fingerprint(slide.digest, encoder.key), info.patches, info.mpp)
    if not features.path.exists():
        traces.note(slide.digest, "features", features.key)
        with store.writing(features.path) as draft:
            shutil.copyfile(kept, draft)
    return features


def _extract(
    slide: Slide, reader: SlideReader, grid: PatchGrid, encoder: Encoder, path: Path, advance: Callable[[int], None]
) -> None:
    reported = 0

    def on_progress(done: int) -> None:
        nonlocal reported
        advance(done - reported)
        reported = done

    traces.note(slide.digest, "features", path.stem)
    with store.writing(path) as draft, refusing(EncoderError):
        extract_features(encoder, PatchReader(reader, grid), grid, draft, on_progress)
        confirm_unchanged(slide)
        if lost := reader.unreadable_tiles:
            Slide.objects.filter(pk=slide.pk, unreadable_tiles__lt=lost).update(unreadable_tiles=lost)
        if lost > max(1, MOST_UNREADABLE_TILES_PER_PATCH * len(grid.coords)):
            raise SlideError(f"{lost:,} of its tiles cannot be read. Replace the file with a whole copy.")
    logger.info("Extracted %s patches of slide %s", len(grid.coords), slide.pk)


@contextmanager
def _noting_failure(found: dict[int, Features | SlideError], slide: Slide) -> Iterator[None]:
    try:
        yield
    except SlideError as error:
        logger.warning("Slide %s is left out: %s", slide.pk, error)
        found[slide.pk] = error.with_traceback(None)
