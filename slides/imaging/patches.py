"""A grid's patches, decoded into the caller's batch."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from slides.imaging.decoders import Jpeg
from slides.imaging.grid import PatchGrid
from slides.imaging.jpeg2000 import Jpeg2000
from slides.imaging.reader import Pixels, SlideReader
from slides.imaging.resizing import resized
from slides.imaging.tiff_tiles import TiffTiles
from slides.imaging.tiles import Plane

# Only rounding is forgiven: a model never sees enlarged pixels.
ROUNDING_TOLERANCE = 0.002
MAX_WAITING_BYTES = 128 * 2**20


class PatchReader:
    """Safe to share between threads, and fastest when they work through the grid roughly in order."""

    def __init__(self, reader: SlideReader, grid: PatchGrid) -> None:
        self.grid = grid
        self._plane = plane = _plane_of(reader, grid)
        downsample = np.array([plane.downsample_x, plane.downsample_y])
        span, wanted = grid.extent / downsample, grid.shape[1::-1]
        span = np.where(abs(span - wanted) < 1, wanted, span.round()).astype(np.int64)
        tile = np.array([plane.tile_width, plane.tile_height])
        self._corners = np.floor(grid.coords.reshape(-1, 2) / downsample + 0.5).astype(np.int64)
        self._span = tuple(span.tolist())
        self._as_stored = bool((span == wanted).all())
        self._one_tile_each = self._as_stored and bool((tile == span).all() and not (self._corners % tile).any())
        if not self._one_tile_each:
            self._shared = _SharedTiles(plane, self._corners // tile, (self._corners + span - 1) // tile)

    def __len__(self) -> int:
        return len(self._corners)

    def read_into(self, start: int, out: Pixels) -> None:
        """Fill contiguous uint8 [n, *grid.shape] with the n patches from `start` on."""
        height, width, _ = shape = self.grid.shape
        if out.dtype != np.uint8 or out.shape[1:] != shape or not out.flags.c_contiguous:
            raise ValueError(f"Patches need a contiguous uint8 array of shape [n, {height}, {width}, 3].")
        if not 0 <= start <= len(self) - len(out):
            raise IndexError(f"Patches {start} to {start + len(out)} are not all among the grid's {len(self)}.")
        targets = zip(self._corners[start : start + len(out)].tolist(), out, strict=True)
        self._paint(targets, self._plane.tile if self._one_tile_each else self._shared.take)

    def read_neighbours(self, wanted: Iterable[tuple[int, Pixels]]) -> None:
        """For random access: fill each array with the patch of that number, decoding the tiles they share once."""
        self._paint(((self._corners[number].tolist(), out) for number, out in wanted), cache(self._plane.kept_tile))

    def _paint(self, targets: Iterable[tuple[list[int], Pixels]], tile: Callable[[int, int], Pixels]) -> None:
        (height, width, _), plane = self.grid.shape, self._plane
        if self._one_tile_each:
            for (x, y), patch in targets:
                plane.tiles.paint(x // width, y // height, plane.shrink, patch)
        elif self._as_stored:
            for (x, y), patch in targets:
                plane.assemble(x, y, patch, tile)
        else:
            larger = np.empty((self._span[1], self._span[0], 3), np.uint8)
            for (x, y), patch in targets:
                plane.assemble(x, y, larger, tile)
                patch[:] = resized(larger, (width, height))


def reading_mark(reader: SlideReader, grid: PatchGrid) -> str:
    """For fingerprints: what sets these patches apart from area averages of OpenSlide's pixels, if anything does.

    JPEG tiles in TIFF files have no mark, because their features are stored without one.
    """
    plane = _plane_of(reader, grid)
    stored, level = plane.tiles.stored, plane.tiles.level
    if stored is None or (isinstance(stored, TiffTiles) and isinstance(stored.decoder, Jpeg)):
        return ""
    if plane.shrink > 1 and isinstance(stored.decoder, Jpeg2000):
        return "wavelet"
    # OpenSlide reads a level that is reduced by 4.0001 between its pixels, which blurs them.
    return "" if level.downsample_x == level.downsample_y == level.factor else "whole pixels"


def _plane_of(reader: SlideReader, grid: PatchGrid) -> Plane:
    return reader.plane(grid.size / grid.patch_px, ROUNDING_TOLERANCE)


class _SharedTiles:
    """Keeps a decoded tile until the last patch that lies on it has been read."""

    def __init__(self, plane: Plane, first: NDArray[np.int64], last: NDArray[np.int64]) -> None:
        self._plane = plane
        self._left, self._top = first.min(axis=0, initial=0).tolist()
        self._uses = _count_cover(first - (self._left, self._top), last - (self._left, self._top))
        self._capacity = MAX_WAITING_BYTES // (plane.tile_width * plane.tile_height * 3)
        self._waiting: OrderedDict[tuple[int, int], tuple[Pixels, int]] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, col: int, row: int) -> Pixels:
        uses = self._uses.item(row - self._top, col - self._left)
        if uses == 1:
            return self._plane.tile(col, row)
        key = col, row
        waiting = self._waiting.get(key)
        pixels = waiting[0] if waiting else self._plane.tile(col, row)
        with self._lock:
            _, uses = self._waiting.get(key, (pixels, uses))
            if uses == 1:
                del self._waiting[key]
            else:
                self._waiting[key] = pixels, uses - 1
                if len(self._waiting) > self._capacity:
                    self._waiting.popitem(last=False)
        return pixels


def _count_cover(first: NDArray[np.int64], last: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each [row, col], how many of the rectangles from `first` to `last` (inclusive) cover it."""
    columns, rows = last.max(axis=0, initial=0) + 2
    changes = np.zeros((rows, columns), np.int64)
    (left, top), (right, bottom) = first.T, last.T + 1
    for corner, sign in (((top, left), 1), ((top, right), -1), ((bottom, left), -1), ((bottom, right), 1)):
        np.add.at(changes, corner, sign)
    return changes.cumsum(axis=0).cumsum(axis=1)
