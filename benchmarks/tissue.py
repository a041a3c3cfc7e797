"""Tissue detection and the patch grid, beside testing each patch against contours.

python -m benchmarks.tissue SLIDE [--mpp 0.25]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import openslide

from benchmarks.harness import measure, report
from slides.imaging.grid import patch_grid
from slides.imaging.reader import SlideReader
from slides.imaging.tissue import detect_tissue

PATCH_PX = 256


def ours(path: Path, slide_mpp: float, mpp: float) -> Callable[[], int]:
    def work() -> int:
        with SlideReader(path) as reader:
            tissue = detect_tissue(reader, slide_mpp)
            return len(patch_grid(tissue.mask, tissue.box, reader.info, slide_mpp, mpp).coords)

    return work


def conventional(path: Path, slide_mpp: float, mpp: float, least_area: float = 100) -> Callable[[], int]:
    """CLAM's method and default thresholds, in one process and without its file output. Areas count 512 px squares."""
    size = round(PATCH_PX * mpp / slide_mpp)

    def work() -> int:
        with openslide.OpenSlide(path) as slide:
            level = slide.get_best_level_for_downsample(64)
            pixels = np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]))
            scale = slide.level_downsamples[level]
        saturation = cv2.medianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 1], 7)
        mask = cv2.threshold(saturation, 8, 255, cv2.THRESH_BINARY)[1]
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((4, 4), np.uint8))
        contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
        if not contours:
            return 0
        contours = [(contour * scale).astype(np.int32) for contour in contours]
        areas, parents = np.array([cv2.contourArea(c) for c in contours]) / 512**2, hierarchy[0, :, 3]
        return sum(
            patches_in(contours[shell], [contours[i] for i in np.flatnonzero((parents == shell) & (areas > 16))], size)
            for shell in np.flatnonzero((parents < 0) & (areas > least_area))
        )

    return work


def patches_in(shell: np.ndarray, holes: list[np.ndarray], size: int) -> int:
    left, top, width, height = cv2.boundingRect(shell)
    probes = [(dx * size / 4, dy * size / 4) for dx in (1, 3) for dy in (1, 3)]
    return sum(
        any(cv2.pointPolygonTest(shell, (x + dx, y + dy), False) >= 0 for dx, dy in probes)
        and not any(cv2.pointPolygonTest(hole, (x + size / 2, y + size / 2), False) > 0 for hole in holes)
        for y in range(top, top + height, size)
        for x in range(left, left + width, size)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--mpp", type=float, default=0.25, help="µm per pixel of the patches")
    args = parser.parse_args()
    with SlideReader(args.slide) as reader:
        slide_mpp = reader.info.mpp
    if slide_mpp is None:
        parser.error("the slide states no plausible scale")
    fast, slow = (measure(contender, args.slide, slide_mpp, args.mpp) for contender in (ours, conventional))
    title = f"Tissue and patch grid: {fast.items:,} patches, and {slow.items:,} by contours"
    if not fast.items or not slow.items:
        parser.exit(1, f"{title}; use a slide with more tissue\n")
    report(title, "patches", fast, contours=slow)


if __name__ == "__main__":
    main()
