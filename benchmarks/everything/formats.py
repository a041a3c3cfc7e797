"""The slide path on formats that it was not tuned to, beside plain OpenSlide."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import openslide

from benchmarks import patch_reading, tissue
from benchmarks.everything.markdown import print_table
from slides.imaging.reader import SlideReader
from tests.slides.containers import write_dicom, write_ndpi, write_philips
from tests.slides.synthetic import tissue_picture, write_slide

SIDE, MPP, MOST_PATCHES, REPEATS = 6144, 0.5, 256, 2
# By default the contour method would drop all the tissue of slides this small, and lay no patches.
LEAST_AREA = 1
TISSUE = "aperio/CMU-1-Small-Region.svs"
REAL = {
    "Aperio JPEG 2000, real": "aperio/tcga-cr-7395-01a-01-ts1.svs",
    "NDPI, real": "hamamatsu/*.ndpi",
    "DICOM, real": "dicom/camelyon/*.dcm",
    "Tiny biopsy, real": TISSUE,
}


def _pixels(samples: Path) -> np.ndarray:
    """A block of real tissue over and over, if there is any, since drawn tissue decodes too fast."""
    drawn = tissue_picture(1024, 1024, cover=2)
    if (samples / TISSUE).exists():
        with openslide.OpenSlide(samples / TISSUE) as slide:
            drawn = np.asarray(slide.read_region((960, 900), 0, (448, 1024)).convert("RGB"))
    side = SIDE * 5 // 8
    block = np.pad(drawn, [(0, side - length) for length in drawn.shape[:2]] + [(0, 0)], "symmetric")
    return np.pad(block, [((SIDE - side) // 2,) * 2] * 2 + [(0, 0)], constant_values=243)


def _slides(folder: Path, samples: Path, only: str) -> Iterator[tuple[str, Path]]:
    jpeg_2000 = {"compression": "aperio_jp2000_rgb", "compressionargs": {"level": 33, "reversible": False}}
    made: dict[str, Callable[..., Path]] = {
        "256 px JPEG (tuned to)": write_slide,
        "240 px JPEG": partial(write_slide, tile=240),
        "JPEG with a colour profile": partial(write_slide, icc=imagecodecs.cms_profile("adobergb")),
        "240 px JPEG 2000": partial(write_slide, tile=240, **jpeg_2000),
        "LZW TIFF": partial(write_slide, compression="lzw", vendor="generic-tiff"),
        "Philips TIFF": partial(write_philips, tile=512, downsamples=(1, 2, 4, 8, 16)),
        "NDPI": partial(write_ndpi, strip=2048, downsamples=(1, 4, 16)),
        "DICOM": partial(write_dicom, downsamples=(1, 4, 16)),
    }
    pixels = _pixels(samples)
    for name, write in made.items():
        if only in (title := f"{name}, synthetic").casefold():
            path = folder / name
            if not path.exists():
                write(path, pixels, MPP, quality=70)
            yield title, min(path.iterdir()) if path.is_dir() else path
    for name, pattern in REAL.items():
        yield from ((name, path) for path in sorted(samples.glob(pattern))[:1] if only in name.casefold())


def _opening(opener: Callable[[Path], Any], path: Path) -> Callable[[], None]:
    return lambda: opener(path).close()


def _cell(clock: Callable[[], float], ours: Any, theirs: Any, *arguments: Any) -> str:
    """Each repeat opens the slide afresh, so that neither side's cache of tiles counts."""

    def seconds(contender: Any) -> float:
        work, started = contender(*arguments), clock()
        work()
        return clock() - started

    our_time, their_time = np.min([(seconds(ours), seconds(theirs)) for _ in range(REPEATS)], axis=0)
    return f"{their_time / our_time:.1f}x ({our_time * 1000:,.0f} ms)"


def _row(name: str, path: Path, clock: Callable[[], float]) -> list[str]:
    with SlideReader(path) as reader:
        mpp = reader.info.mpp or MPP
    cell, threads = partial(_cell, clock), os.cpu_count()
    grids = (patch_reading.tissue_grid(path, mpp * shrink, MOST_PATCHES // shrink**2) for shrink in (1, 2))
    return [
        name,
        cell(partial(_opening, SlideReader), partial(_opening, openslide.OpenSlide), path),
        cell(tissue.ours, partial(tissue.conventional, least_area=LEAST_AREA), path, mpp, mpp),
        cell(patch_reading.our_tiles, patch_reading.openslide_tiles, path),
        *(cell(patch_reading.our_patches, patch_reading.openslide_patches, path, grid, threads) for grid in grids),
    ]


def time_formats(folder: Path, samples: Path, clock: str, only: str) -> None:
    timer = time.process_time if clock == "cpu" else time.perf_counter
    print_table(
        f"Coverslip's speed as a multiple of plain OpenSlide's, and its own {clock} time. Synthetic slides are "
        f"{SIDE:,} px square, and the real ones are small samples.",
        ["Slide", "Open", "Tissue and grid", "Viewer tiles", "Patches", "Patches at half scale"],
        (_row(name, path, timer) for name, path in _slides(folder, samples, only.casefold())),
    )
