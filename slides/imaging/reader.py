"""The one reader behind the viewer and the models. All geometry is level-0 pixels of the whole glass."""

import math
import threading
from contextlib import ExitStack
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import NamedTuple, Self

import openslide

from slides.imaging import tiff_tiles
from slides.imaging.handle import Handle, on_background, open_file
from slides.imaging.header import Box, Level, Pixels, SlideError, SlideInfo, describe, plausible_mpp
from slides.imaging.resizing import resized
from slides.imaging.stored_tiles import Locator
from slides.imaging.tiles import LevelTiles, Plane

__all__ = ["Box", "Level", "Overview", "Pixels", "SlideError", "SlideInfo", "SlideReader", "plausible_mpp"]

# A level this much coarser than was asked for still serves: the next one holds up to 16 times the pixels.
LEVEL_TOLERANCE = 0.05


class Overview(NamedTuple):
    """The pixels cover the box exactly, so their shape gives the scale on each axis."""

    pixels: Pixels
    box: Box


class SlideReader:
    """Gives RGB pixels in the file's own colours. Safe to share between threads."""

    def __init__(self, path: str | Path, cache: openslide.OpenSlideCache | None = None) -> None:
        self.path = Path(path)
        self._handle = Handle(self.path, cache)
        slide = self._handle.current()
        properties = slide.properties
        self.info = describe(slide, properties)
        red, green, blue = bytes.fromhex(properties.get("openslide.background-color", "ffffff"))
        self.background = (red, green, blue)
        self.associated_names = tuple(slide.associated_images)
        self._lock = threading.Lock()
        self._files = ExitStack()
        self._locator: Locator | None = None
        self._levels: dict[int, LevelTiles] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._handle.close()
            self._files.close()

    @property
    def unreadable_tiles(self) -> int:
        """How many distinct damaged tiles have been painted as background so far."""
        return sum(len(level.lost) for level in self._levels.copy().values())

    @cached_property
    def icc_profile(self) -> bytes | None:
        # Every region carries the profile as it is stored, and an empty one decodes nothing.
        return self._handle.attempt(lambda slide: slide.read_region((0, 0), 0, (0, 0)).info.get("icc_profile"))

    def associated_image(self, name: str) -> Pixels | None:
        """The label, macro or thumbnail picture. None if the file has no readable one of that name."""
        if name not in self.associated_names:
            return None
        image = self._handle.attempt(lambda slide: slide.associated_images[name])
        return None if image is None else on_background(image, self.background)

    def read(self, box: Box, size: tuple[int, int], downsample: float | None = None) -> Pixels:
        """The box as an array of `size` (width, height). Give `downsample` where a rounded size would misstate it."""
        if min(box.width, box.height, *size) < 1:
            raise SlideError("The region is empty: ask for one that is at least a pixel wide and high.")
        plane = self.plane(downsample or min(box.width / size[0], box.height / size[1]))
        x, width = _span(box.x, box.width, plane.downsample_x, self.info.width, plane.width)
        y, height = _span(box.y, box.height, plane.downsample_y, self.info.height, plane.height)
        return resized(plane.read(x, y, width, height), size)

    def overview(self, downsample: float) -> Overview:
        """The scanned area, reduced by about `downsample`. Memory follows the result's size, not the slide's."""
        box, downsample = self.info.bounds, max(downsample, 1)
        plane = self.plane(downsample)
        level = plane.tiles.level
        x, width = _span(box.x, box.width, level.downsample_x * plane.shrink, self.info.width, plane.width)
        y, height = _span(box.y, box.height, level.downsample_y * plane.shrink, self.info.height, plane.height)
        pixels = plane.read(x, y, width, height)
        if downsample > plane.downsample_x * (1 + LEVEL_TOLERANCE):
            pixels = resized(pixels, (max(1, round(box.width / downsample)), max(1, round(box.height / downsample))))
        return Overview(pixels, box)

    def plane(self, downsample: float, tolerance: float = LEVEL_TOLERANCE) -> Plane:
        """The cheapest source of pixels that is as fine as `downsample`."""
        index = self.info.level_for(downsample, tolerance)
        with self._lock:
            self._handle.current()  # Refuses a closed slide.
            if index not in self._levels:
                self._locator, level = self._locator or self._find_locator(), self.info.levels[index]
                self._levels[index] = LevelTiles(self._handle, index, level, self._locator(level), self.background)
        return self._levels[index].plane(downsample, tolerance)

    def _find_locator(self) -> Locator:
        if self.info.vendor in tiff_tiles.VENDORS:
            return tiff_tiles.tiff_locator(self._opened(self.path), self.info)
        if self.info.vendor == "dicom":
            from slides.imaging.dicom_tiles import dicom_locator  # pydicom is slow to import.

            return dicom_locator(self.path, self._opened)
        return lambda level: None

    def _opened(self, path: Path) -> FileIO:
        return self._files.enter_context(open_file(path))


def _span(start: int, length: int, downsample: float, slide_side: int, plane_side: int) -> tuple[int, int]:
    """A level-0 span in a plane's pixels. One that ends inside the slide also ends inside the plane."""
    first, end = (math.floor(edge / downsample + 0.5) for edge in (start, start + length))
    if start + length <= slide_side:
        first, end = min(first, plane_side - 1), min(end, plane_side)
    return first, max(1, end - first)
