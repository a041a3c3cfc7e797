"""JPEG pictures of a slide for browsers: Deep Zoom tiles, regions and thumbnails, in sRGB and without metadata."""

import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import simplejpeg

from slides.imaging.colour import is_srgb, to_srgb
from slides.imaging.header import DEFAULT_TILE, MAX_DECODED_PIXELS
from slides.imaging.reader import Box, Pixels, SlideError, SlideReader
from slides.imaging.resizing import resized

QUALITY = 85
MAX_SUMMARY_SIDE = 1024
MAX_PICTURE_SIDE = 4096


@dataclass
class _Summary:
    """A slide's lowest zoom levels, each of which would otherwise decode all of its coarsest stored level."""

    levels: dict[int, Pixels] = field(default_factory=dict)
    building: threading.Lock = field(default_factory=threading.Lock)


_summaries: WeakKeyDictionary[SlideReader, _Summary] = WeakKeyDictionary()


class DeepZoom:
    """The whole glass as Deep Zoom tiles with no overlap. Cheap enough to make for each request."""

    def __init__(self, reader: SlideReader) -> None:
        self._reader = reader
        self.width, self.height = reader.info.width, reader.info.height
        self.max_level = (max(self.width, self.height) - 1).bit_length()
        base = reader.info.levels[0]
        suits_a_viewer = base.tile_width == base.tile_height and 128 <= base.tile_width <= 1024
        self.tile_size = base.tile_width if suits_a_viewer else DEFAULT_TILE

    def level_size(self, level: int) -> tuple[int, int]:
        scale = self._scale(level)
        return -(-self.width // scale), -(-self.height // scale)

    def tile(self, level: int, col: int, row: int) -> bytes:
        if not 0 <= level <= self.max_level:
            raise IndexError(f"The slide has no zoom level {level}.")
        side, scale = self.tile_size, self._scale(level)
        x, y = col * side, row * side
        level_width, level_height = self.level_size(level)
        if not (0 <= x < level_width and 0 <= y < level_height):
            raise IndexError(f"Zoom level {level} has no tile {col}, {row}.")
        if self._is_summarised(level):
            return _encode(self._summary()[level][y : y + side, x : x + side])
        size = min(side, level_width - x), min(side, level_height - y)
        if size == (side, side) and (stored := self._stored_jpeg(scale, col, row)):
            return stored
        x, y = x * scale, y * scale
        box = Box(x, y, min(side * scale, self.width - x), min(side * scale, self.height - y))
        return _encode(_shown(self._reader, box, size, scale))

    def _scale(self, level: int) -> int:
        return 1 << (self.max_level - level)

    def _stored_jpeg(self, scale: int, col: int, row: int) -> bytes | None:
        plane = self._reader.plane(scale)
        tiles = plane.tiles
        if tiles.stored is None or tiles.level.factor != scale or (col, row) in tiles.lost:
            return None
        fits = (tiles.tile_width, tiles.tile_height) == tiles.extent(col, row) == (self.tile_size, self.tile_size)
        return tiles.stored.as_jpeg(col, row) if fits and is_srgb(self._reader) else None

    def _is_summarised(self, level: int) -> bool:
        beyond_stored_levels = self._scale(level) > 1.5 * self._reader.info.levels[-1].downsample
        return beyond_stored_levels and max(self.level_size(level)) <= MAX_SUMMARY_SIDE

    def _summary(self) -> dict[int, Pixels]:
        summary = _summaries.setdefault(self._reader, _Summary())
        with summary.building:
            if not summary.levels:
                top = max(filter(self._is_summarised, range(self.max_level + 1)))
                glass = Box(0, 0, self.width, self.height)
                levels = {top: _shown(self._reader, glass, self.level_size(top), self._scale(top))}
                for level in reversed(range(top)):
                    above = levels[level + 1]
                    even = np.pad(above, ((0, above.shape[0] % 2), (0, above.shape[1] % 2), (0, 0)), "edge")
                    levels[level] = resized(even, self.level_size(level))
                summary.levels = levels
        return summary.levels


def region_jpeg(reader: SlideReader, box: Box, size: tuple[int, int]) -> bytes:
    """The box as a picture of `size` (width, height)."""
    if not 1 <= min(size) <= max(size) <= MAX_PICTURE_SIDE:
        raise SlideError(f"A picture's sides must be from 1 to {MAX_PICTURE_SIDE} pixels.")
    return _encode(_shown(reader, box, size, min(box.width / size[0], box.height / size[1])))


def thumbnail_jpeg(reader: SlideReader, max_side: int) -> bytes:
    """The scanned area, fitted into a square of `max_side` and never enlarged."""
    box = reader.info.bounds
    scale = min(1, max_side / max(box.width, box.height))
    return region_jpeg(reader, box, (max(1, round(box.width * scale)), max(1, round(box.height * scale))))


def _shown(reader: SlideReader, box: Box, size: tuple[int, int], downsample: float) -> Pixels:
    tiles = reader.plane(downsample).tiles
    columns = -(-box.width // (tiles.tile_width * tiles.level.downsample))
    rows = -(-box.height // (tiles.tile_height * tiles.level.downsample))
    # Twice the limit, since whole tiles reach past the edges of a level that is itself within it.
    if columns * tiles.tile_width * rows * tiles.tile_height > 2 * MAX_DECODED_PIXELS:
        raise SlideError("The slide has no level coarse enough to show so large an area: build its pyramid first.")
    return to_srgb(reader, reader.read(box, size, downsample))


def _encode(pixels: Pixels) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), QUALITY, colorsubsampling="420")
