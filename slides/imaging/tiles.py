"""A level as a grid of tiles, each of which can be decoded at a reduced size and lost on its own."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import openslide
from cachetools import LRUCache, cached
from PIL import Image

from slides.imaging.handle import Handle, on_background
from slides.imaging.header import DEFAULT_TILE, Level, Pixels
from slides.imaging.resizing import resized
from slides.imaging.stored_tiles import StoredTiles

TILES_WORTH_THREADS = 48
MAX_THREADS = 8
# Smaller tiles are fetched from OpenSlide several at a time.
MIN_TILE_SIDE = 64
KEPT_BYTES = 96 * 2**20


class LevelTiles:
    """Stored tiles where there are any, and OpenSlide for the rest."""

    def __init__(
        self, handle: Handle, index: int, level: Level, stored: StoredTiles | None, background: tuple[int, int, int]
    ) -> None:
        self.level, self.stored = level, stored
        self.lost: set[tuple[int, int]] = set()
        self.tile_width, self.tile_height = level.tile_width, level.tile_height
        if stored is not None:
            self.tile_width, self.tile_height = stored.tile_width, stored.tile_height
        elif min(self.tile_width, self.tile_height) < MIN_TILE_SIDE:
            self.tile_width = self.tile_height = DEFAULT_TILE
        self.identity = object()  # For keys that must not keep the slide open.
        self._handle, self._index, self._background = handle, index, background
        self._blank_row = np.full((self.tile_width, 3), background, np.uint8)

    def plane(self, downsample: float, tolerance: float) -> "Plane":
        """This level, halved as often as it can be while staying as fine as `downsample`."""
        shrink, common = 1, math.gcd(self.tile_width, self.tile_height)
        while common % (2 * shrink) == 0 and 2 * shrink * self.level.downsample <= downsample * (1 + tolerance):
            shrink *= 2
        return Plane(self, shrink)

    def extent(self, col: int, row: int) -> tuple[int, int]:
        """How much of a tile's width and height lie inside the image."""
        width = min(self.tile_width, self.level.width - col * self.tile_width)
        height = min(self.tile_height, self.level.height - row * self.tile_height)
        return (width, height) if width > 0 and height > 0 and col >= 0 and row >= 0 else (0, 0)

    def paint(self, col: int, row: int, shrink: int, out: Pixels) -> None:
        """Fill contiguous `out` with one tile, `shrink` times smaller."""
        width, height = self.extent(col, row)
        whole = width == self.tile_width and height == self.tile_height
        if whole and self.stored is not None and self.stored.decode_into(col, row, out):
            return
        pixels = self._cropped(col, row, width, height) if width and (col, row) not in self.lost else None
        if pixels is None or not whole:
            out[:] = self._blank_row[: out.shape[1]]
        if pixels is not None:
            if shrink > 1:
                padded = cv2.copyMakeBorder(pixels, 0, -height % shrink, 0, -width % shrink, cv2.BORDER_REPLICATE)
                pixels = resized(padded, (-(-width // shrink), -(-height // shrink)))
            out[: pixels.shape[0], : pixels.shape[1]] = pixels

    def _cropped(self, col: int, row: int, width: int, height: int) -> Pixels | None:
        """A tile at full size without its padding. None if it was never scanned or is damaged."""
        if self.stored is not None:
            absent = self.stored.is_absent(col, row)
            if absent and self._index == 0:
                return None
            pixels = np.empty((self.tile_height, self.tile_width, 3), np.uint8)
            if self.stored.decode_into(col, row, pixels):
                return pixels[:height, :width]
            if not absent and self.stored.is_wiped(col, row):
                self.lost.add((col, row))
                return None
        return self._through_openslide(col, row, width, height)

    def _through_openslide(self, col: int, row: int, width: int, height: int) -> Pixels | None:
        def read(size: tuple[int, int]) -> Pixels | None:
            def region(slide: openslide.OpenSlide) -> Image.Image:
                scale = slide.level_downsamples[self._index]
                corner = math.ceil(col * self.tile_width * scale), math.ceil(row * self.tile_height * scale)
                return slide.read_region(corner, self._index, size)

            image = self._handle.attempt(region)
            return None if image is None else on_background(image, self._background)

        pixels = read((width, height))
        if pixels is None and self._index and min(width, height) > 1:
            # Above level 0 a read can start between pixels, and so graze a damaged neighbour.
            inner = read((width - 1, height - 1))
            pixels = None if inner is None else np.pad(inner, ((0, 1), (0, 1), (0, 0)), "edge")
        if pixels is None:
            self.lost.add((col, row))
        return pixels


class Plane:
    """A level at 1/shrink of its size. Positions here are in the plane's own pixels."""

    def __init__(self, tiles: LevelTiles, shrink: int) -> None:
        level = tiles.level
        self.tiles, self.shrink = tiles, shrink
        self.width, self.height = -(-level.width // shrink), -(-level.height // shrink)
        self.tile_width, self.tile_height = tiles.tile_width // shrink, tiles.tile_height // shrink
        self.downsample_x = (level.factor or level.downsample_x) * shrink
        self.downsample_y = (level.factor or level.downsample_y) * shrink

    def tile(self, col: int, row: int) -> Pixels:
        out = np.empty((self.tile_height, self.tile_width, 3), np.uint8)
        self.tiles.paint(col, row, self.shrink, out)
        return out

    def kept_tile(self, col: int, row: int) -> Pixels:
        """For scattered reads: a tile that is costly to decode waits for the next one. It must not be changed."""
        stored = self.tiles.stored
        return _kept(self, col, row) if stored is not None and stored.worth_keeping else self.tile(col, row)

    def assemble(self, x: int, y: int, out: Pixels, tile: Callable[[int, int], Pixels]) -> None:
        """Fill `out` with the pixels from (x, y) on, asking once for each tile under them."""
        height, width, _ = out.shape
        columns = _pieces(x, width, self.tile_width)
        for row, rows_in_tile, rows_in_out in _pieces(y, height, self.tile_height):
            for col, columns_in_tile, columns_in_out in columns:
                out[rows_in_out, columns_in_out] = tile(col, row)[rows_in_tile, columns_in_tile]

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        out = np.empty((height, width, 3), np.uint8)
        if width * height < TILES_WORTH_THREADS * self.tile_width * self.tile_height:
            self.assemble(x, y, out, self.kept_tile)
            return out
        strips = [rows for _, _, rows in _pieces(y, height, self.tile_height)]
        with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as threads:
            list(threads.map(lambda rows: self.assemble(x, y + rows.start, out[rows], self.tile), strips))
        return out


@cached(
    LRUCache(KEPT_BYTES, getsizeof=lambda pixels: pixels.nbytes),
    key=lambda plane, col, row: (plane.tiles.identity, plane.shrink, col, row),
    condition=threading.Condition(),
)
def _kept(plane: Plane, col: int, row: int) -> Pixels:
    """One store for all slides. A thread that wants a tile which another is decoding waits for it."""
    return plane.tile(col, row)


def _pieces(start: int, length: int, side: int) -> list[tuple[int, slice, slice]]:
    """Cut a span at tile edges: each tile's number, the part of the tile used, and the part of the span it fills."""
    pieces, done = [], 0
    number, offset = divmod(start, side)
    while done < length:
        count = min(side - offset, length - done)
        pieces.append((number, slice(offset, offset + count), slice(done, done + count)))
        number, offset, done = number + 1, 0, done + count
    return pieces
