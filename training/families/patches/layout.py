"""Where a slide's patches lie, and the regions that it had at the launch. Imports no torch."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from django.db.models import F

from cases import store, traces
from cases.models import Cohort
from jobs.running import Run
from slides.files import open_slide
from slides.imaging.grid import PatchGrid, patch_grid
from slides.imaging.patches import PatchReader
from slides.imaging.reader import SlideError, SlideReader
from slides.models import Region, Slide
from slides.preparation import risking
from slides.tissue_masks import tissue_of
from training import files
from training.learning.patch_cnn.outlines import Outline
from training.learning.patch_cnn.settings import LEAST_TISSUE
from training.models import Enrolment, Experiment

logger = logging.getLogger(__name__)

COLOUR_PIXELS = 32 * 256**2
COLOUR_BINS = 16
MOST_UNREADABLE_SHARE = 0.05


@dataclass(frozen=True)
class Layout:
    grid: PatchGrid
    colours: np.ndarray  # a histogram of each channel, which stands for the slide where no label may have a say

    @classmethod
    def of(cls, row: Enrolment) -> "Layout":
        """Once `lay_out_rows` has been given the row."""
        import h5py

        with h5py.File(layout_path(row), "r") as file:
            return cls(
                PatchGrid(file["coords"][()], **{k: v.item() for k, v in file.attrs.items()}), file["colours"][()]
            )

    def save(self, path: Path) -> None:
        import h5py

        facts = dict(vars(self.grid))
        with store.writing(path) as draft, h5py.File(draft, "w") as file:
            file["coords"], file["colours"] = facts.pop("coords"), self.colours
            file.attrs.update(facts)


def layout_path(row: Enrolment) -> Path:
    return store.cached("layouts", row.features_key, ".h5")


def freeze_regions(cohort: Cohort, rows: Iterable[Enrolment]) -> None:
    """Copies each slide's annotations into its row, so that later drawing cannot alter the experiment."""
    drawn = Region.objects.filter(slide__cohort=cohort, digest=F("slide__digest"), purpose=Region.Purpose.ANNOTATION)
    by_slide = defaultdict(list)
    for slide, class_name, polygons in drawn.values_list("slide", "class_name", "polygons"):
        by_slide[slide].append(Outline(class_name=class_name, polygons=polygons))
    for row in rows:
        if not row.left_out:
            row.inputs = {**row.inputs, "regions": by_slide[row.slide_id or 0]}


def regions_of(row: Enrolment) -> list[Outline]:
    return row.inputs.get("regions", [])


def grid_of(slide: Slide, reader: SlideReader, mpp: float, patch_px: int, **shape: Any) -> PatchGrid:
    """The patches that are at least half tissue. `shape` takes `patch_grid`'s `height_px` and `overlap_px`."""
    if slide.mpp is None:
        raise SlideError("Its scale is not known.")
    tissue = tissue_of(slide)
    shape = {"avoid": tissue.off_limits, "least_tissue": LEAST_TISSUE, **shape}
    grid = patch_grid(tissue.mask, tissue.box, reader.info, slide.mpp, mpp, patch_px, **shape)
    if not len(grid.coords):
        raise SlideError("No tissue was found.")
    return grid


def lay_out_rows(run: Run, rows: Sequence[Enrolment], grid_for: Callable[[Slide, SlideReader], PatchGrid]) -> None:
    """A `Learner.prepare`: gives each row its `Layout` in the cache, or a failure."""
    run.stage("Laying out patches", len(rows), "slides")
    for row in rows:
        try:
            if not row.slide or row.slide.digest != row.digest:
                raise SlideError("The slide was deleted or replaced after the launch.")
            with risking(run, row.digest), open_slide(row.slide) as reader:
                grid = grid_for(row.slide, reader)
                places = hashlib.sha256(grid.coords.tobytes()).hexdigest()
                row.features_key = store.fingerprint(row.digest, places, grid.extent, grid.shape, grid.mpp)
                if not layout_path(row).exists():
                    traces.note(row.digest, "layouts", row.features_key)
                    Layout(grid, colours_of(reader, grid)).save(layout_path(row))
            row.failure, row.patches, row.mpp = "", len(grid.coords), grid.mpp
        except SlideError as error:
            logger.warning("Slide %s is left out: %s", row.slide_id, error)
            row.failure = str(error)
        run.advance()


def colours_of(reader: SlideReader, grid: PatchGrid) -> np.ndarray:
    """From evenly spaced patches. Square roots, so that distances between histograms are Hellinger's."""
    count = min(len(grid.coords), max(1, COLOUR_PIXELS // (grid.shape[0] * grid.shape[1])))
    pixels = np.empty((count, *grid.shape), np.uint8)
    numbers = np.linspace(0, len(grid.coords) - 1, count).astype(int).tolist()
    PatchReader(reader, grid).read_neighbours(zip(numbers, pixels, strict=True))
    if reader.unreadable_tiles > max(1, MOST_UNREADABLE_SHARE * count):
        raise SlideError("Many of its tiles cannot be read. Replace the file with a whole copy.")
    levels = pixels[:, ::4, ::4].reshape(-1, 3) // (256 // COLOUR_BINS)
    counts = np.concatenate([np.bincount(channel, minlength=COLOUR_BINS) for channel in levels.T])
    return np.sqrt(counts / len(levels)).astype(np.float32)


def colour_embedding(experiment: Experiment, bag: Sequence[Enrolment]) -> np.ndarray | None:
    """A `Family.embedding`. A case that was never tested has one only while the cache holds its layouts."""
    import h5py

    parts = []
    for row in bag:
        if (path := files.scores_path(experiment, row)).exists():
            with h5py.File(path, "r") as file:
                parts.append(file["embedding"][()])
        elif row.features_key and layout_path(row).exists():
            parts.append(Layout.of(row).colours)
    return np.mean(parts, axis=0) if len(parts) == len(bag) else None
