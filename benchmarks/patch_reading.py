"""Reading patches and viewer tiles, beside OpenSlide: python -m benchmarks.patch_reading SLIDE... [--mpp 0.5]"""

import argparse
import io
import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide
from openslide.deepzoom import DeepZoomGenerator
from PIL import Image, ImageCms

from benchmarks.harness import measure, report
from slides.imaging.colour import is_srgb
from slides.imaging.deepzoom import DeepZoom
from slides.imaging.grid import PatchGrid, patch_grid
from slides.imaging.patches import PatchReader
from slides.imaging.reader import SlideReader
from slides.imaging.tiles import KEPT_BYTES

BATCH = 32
TILES_PER_LEVEL = 30
GLASS_GREEN = 220


def tissue_grid(path: Path, mpp: float | None, limit: int) -> PatchGrid:
    with SlideReader(path) as reader:
        slide_mpp = reader.info.mpp or 0.5
        pixels, box = reader.overview(32)
        grid = patch_grid(pixels[..., 1] < GLASS_GREEN, box, reader.info, slide_mpp, mpp or slide_mpp)
    start = max(0, (len(grid.coords) - limit) // 2)
    return replace(grid, coords=grid.coords[start : start + limit])


def in_batches(read_into: Callable[[int, np.ndarray], None], grid: PatchGrid, threads: int) -> Callable[[], int]:
    total = len(grid.coords)

    def read_batch(start: int) -> None:
        read_into(start, np.empty((min(BATCH, total - start), grid.patch_px, grid.patch_px, 3), np.uint8))

    def work() -> int:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(read_batch, range(0, total, BATCH)))
        return total

    return work


def our_patches(path: Path, grid: PatchGrid, threads: int) -> Callable[[], int]:
    return in_batches(PatchReader(SlideReader(path), grid).read_into, grid, threads)


def openslide_patches(path: Path, grid: PatchGrid, threads: int) -> Callable[[], int]:
    slide = openslide.OpenSlide(path)
    level = slide.get_best_level_for_downsample(grid.size / grid.patch_px * 1.01)
    side = round(grid.size / slide.level_downsamples[level])

    def read_into(start: int, out: np.ndarray) -> None:
        for corner, patch in zip(grid.coords[start : start + len(out)].tolist(), out, strict=True):
            image = slide.read_region(corner, level, (side, side)).convert("RGB")
            patch[:] = image.resize((grid.patch_px, grid.patch_px), Image.Resampling.BOX)

    return in_batches(read_into, grid, threads)


def tile_addresses(zoom: DeepZoom) -> list[tuple[int, int, int]]:
    """The same number of distinct tiles from every zoom level that has so many."""
    rng, addresses = random.Random(0), []
    for level in range(zoom.max_level + 1):
        columns, rows = (-(-side // zoom.tile_size) for side in zoom.level_size(level))
        chosen = rng.sample(range(columns * rows), min(TILES_PER_LEVEL, columns * rows))
        addresses += [(level, number % columns, number // columns) for number in chosen]
    return addresses


def our_tiles(path: Path) -> Callable[[], int]:
    zoom = DeepZoom(reader := SlideReader(path))
    is_srgb(reader)  # A server prepares a scanner's profile once, so neither side is timed doing that.
    return lambda: len([zoom.tile(*address) for address in tile_addresses(zoom)])


def openslide_tiles(path: Path) -> Callable[[], int]:
    """With as much memory for decoded tiles as we have, and colours converted where we convert them."""
    zoom, slide = DeepZoom(reader := SlideReader(path)), openslide.OpenSlide(path)
    slide.set_cache(openslide.OpenSlideCache(KEPT_BYTES))
    generator, colours = DeepZoomGenerator(slide, zoom.tile_size, overlap=0), None
    if not is_srgb(reader):
        colours = ImageCms.buildTransform(slide.color_profile, ImageCms.createProfile("sRGB"), "RGB", "RGB")

    def work() -> int:
        addresses = tile_addresses(zoom)
        for level, col, row in addresses:
            if all((tile := generator.get_tile(level, (col, row))).size):  # it gives some edge tiles no pixels
                if colours:
                    colours.apply_in_place(tile)
                tile.save(io.BytesIO(), "JPEG", quality=75)
        return len(addresses)

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--mpp", type=float, help="scale of the patches (default: each slide's own)")
    parser.add_argument("--patches", type=int, default=2000, help="most patches to read from a slide")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    for path in args.slides:
        grid = tissue_grid(path, args.mpp, args.patches)
        ours, theirs = (measure(contender, path, grid, args.threads) for contender in (our_patches, openslide_patches))
        report(
            f"{path.name}: patches at {grid.mpp:.3g} µm/px, {args.threads} threads", "patches", ours, openslide=theirs
        )
        ours, theirs = (measure(contender, path) for contender in (our_tiles, openslide_tiles))
        report(f"{path.name}: viewer tiles from all zoom levels", "tiles", ours, openslide=theirs)


if __name__ == "__main__":
    main()
