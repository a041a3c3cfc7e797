"""Each slide's stain fit, the same whatever the encoder and scale. Imports no torch."""

import json
from dataclasses import asdict, dataclass, replace

import numpy as np

from cases import store, traces
from slides.files import confirm_unchanged
from slides.imaging.grid import patch_grid
from slides.imaging.patches import PatchReader
from slides.imaging.reader import Pixels, SlideError, SlideReader
from slides.models import Slide
from slides.tissue_masks import tissue_key, tissue_of
from training.learning import stain
from training.learning.encoders import StainMethod

SAMPLE_PATCHES, SAMPLE_PX, SAMPLE_MPP, SAMPLE_STEP = 32, 256, 0.5, 4


@dataclass(frozen=True)
class SlideStain:
    """With no map the slide stays as scanned, and `fault` says why if that was not the wish."""

    map: stain.StainMap | None = None
    fault: str = ""


def stain_of(slide: Slide, reader: SlideReader, method: StainMethod) -> SlideStain:
    if method == "none":
        return SlideStain()
    path = store.cached("stains", store.fingerprint(tissue_key(slide), method, stain.VERSION), ".json")
    try:
        saved = json.loads(path.read_bytes())
        return SlideStain(saved["map"] and stain.StainMap(**saved["map"]), saved["fault"])
    except FileNotFoundError:
        pixels = sample_patches(slide, reader, SAMPLE_PATCHES)[:, ::SAMPLE_STEP, ::SAMPLE_STEP]
    try:
        fitted = SlideStain(stain.fit_stain(method, pixels))
    except stain.DegenerateStain as error:
        fitted = SlideStain(fault=str(error))
    confirm_unchanged(slide)
    traces.note(slide.digest, "stains", path.stem)
    with store.writing(path) as draft:
        draft.write_text(json.dumps(asdict(fitted)))
    return fitted


def sample_patches(slide: Slide, reader: SlideReader, count: int) -> Pixels:
    """Up to `count` patches, spread evenly over the tissue."""
    if slide.mpp is None:
        raise SlideError("Its scale is not known.")
    tissue, mpp = tissue_of(slide), max(SAMPLE_MPP, slide.mpp)
    grid = patch_grid(tissue.mask, tissue.box, reader.info, slide.mpp, mpp, SAMPLE_PX, avoid=tissue.off_limits)
    if not (count := min(count, len(grid.coords))):
        raise SlideError("No tissue was found.")
    chosen = ((np.arange(count) + 0.5) * len(grid.coords) / count).astype(int)
    pixels = np.empty((count, SAMPLE_PX, SAMPLE_PX, 3), np.uint8)
    PatchReader(reader, replace(grid, coords=grid.coords[chosen])).read_into(0, pixels)
    return pixels
