"""The patches that a benchmark works on."""

import sys
from pathlib import Path
from typing import Any

from slides.imaging.grid import PatchGrid, patch_grid
from slides.imaging.reader import SlideReader
from slides.imaging.tissue import detect_tissue


def grid_of(slide: Path, mpp: float, **options: Any) -> PatchGrid:
    with SlideReader(slide) as reader:
        if (slide_mpp := reader.info.mpp) is None:
            sys.exit(f"{slide} records no scale.")
        tissue = detect_tissue(reader, slide_mpp)
        return patch_grid(tissue.mask, tissue.box, reader.info, slide_mpp, mpp, **options)
