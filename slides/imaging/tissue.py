"""Where a slide's tissue lies: a saturation threshold on an overview, with every size in physical units."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import cv2
import numpy as np

from slides.imaging import masks
from slides.imaging.ink import find_ink, without_margin
from slides.imaging.reader import Box, SlideError, SlideReader

VERSION = 1

MASK_UM = 8
MEDIAN_UM = 40
CLOSING_RADIUS_UM = 32
MIN_TISSUE_MM2 = 0.02
MAX_HOLE_MM2 = 0.04
SATURATION, GENTLE_SATURATION = 12, 5
GENTLE_BELOW_MM2 = 0.1
MAX_OUTLINE_VERTICES = 8_000

Ring = list[list[int]]
Polygon = Sequence[Sequence[Sequence[float]]]  # The shell, then its holes, in level-0 pixels.


@dataclass(frozen=True, eq=False)
class Tissue:
    """`mask`, `ink` and `removed` are boolean pictures of `box`. `mpp` is the slide's µm per level-0 pixel."""

    mask: np.ndarray
    ink: np.ndarray
    box: Box
    mpp: float
    removed: np.ndarray | None = None  # by hand

    @property
    def area_mm2(self) -> float:
        return self._mm2(self.mask)

    @property
    def ink_mm2(self) -> float:
        return self._mm2(self.ink)

    @property
    def off_limits(self) -> np.ndarray:
        """Pen marks and what was removed by hand. A patch that is only partly tissue could otherwise show them."""
        strokes = without_margin(self.ink.astype(np.uint8), self._pixel_size[0] * self.mpp) > 0
        return strokes if self.removed is None else strokes | self.removed

    def outline(self) -> list[Ring]:
        """Simplified level-0 rings, shells and holes alike, to be filled by the even-odd rule."""
        return self._rings(self.mask)

    def ink_outline(self) -> list[Ring]:
        return self._rings(self.ink)

    def corrected(
        self, add: Iterable[Polygon] = (), remove: Iterable[Polygon] = (), within: Iterable[Polygon] | None = None
    ) -> "Tissue":
        """Add, then remove, then keep only what is `within` (None keeps all, an empty list nothing)."""
        added, removed = self._filled(add), self._filled(remove)
        mask = (self.mask | added) & ~removed
        if within is not None:
            mask &= self._filled(within)
        return replace(self, mask=mask, ink=self.ink & ~added, removed=removed)

    def save(self, path: Path) -> None:
        box = self.box
        with Path(path).open("wb") as file:
            np.savez_compressed(
                file,
                layers=np.packbits([layer for layer in (self.mask, self.ink, self.removed) if layer is not None]),
                shape=self.mask.shape,
                box=(box.x, box.y, box.width, box.height),
                mpp=self.mpp,
            )

    @classmethod
    def load(cls, path: Path) -> "Tissue":
        with np.load(path, allow_pickle=False) as saved:
            rows, columns = saved["shape"]
            # A missing layer unpacks as zeros.
            layers = np.unpackbits(saved["layers"], count=3 * rows * columns).view(bool).reshape(3, rows, columns)
            return cls(layers[0], layers[1], Box(*saved["box"].tolist()), float(saved["mpp"]), layers[2])

    @property
    def _pixel_size(self) -> np.ndarray:
        return np.array([self.box.width, self.box.height]) / self.mask.shape[::-1]

    def _mm2(self, mask: np.ndarray) -> float:
        return float(np.count_nonzero(mask) * self._pixel_size.prod() * self.mpp**2 / 1e6)

    def _rings(self, mask: np.ndarray) -> list[Ring]:
        # Contours run through pixel centres. At twice the size, those round to the true pixel edges.
        doubled = cv2.resize(mask.astype(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        largest = sorted(contours, key=cv2.contourArea, reverse=True)[: MAX_OUTLINE_VERTICES // 8]
        edges = [(contour + 1) // 2 for contour in largest]
        tolerance = 0.9
        while True:
            rings = [ring for edge in edges if len(ring := cv2.approxPolyDP(edge, tolerance, True)[:, 0]) >= 3]
            if sum(map(len, rings)) <= MAX_OUTLINE_VERTICES:
                origin = (self.box.x, self.box.y)
                return [np.rint(ring * self._pixel_size + origin).astype(int).tolist() for ring in rings]
            tolerance *= 1.5

    def _filled(self, polygons: Iterable[Polygon]) -> np.ndarray:
        filled = np.zeros(self.mask.shape, bool)
        for polygon in polygons:
            rings = [np.asarray(ring, float)[:, :2] - (self.box.x, self.box.y) for ring in polygon if len(ring) >= 3]
            masks.fill_polygon(filled, [ring / self._pixel_size for ring in rings])
        return filled


def detect_tissue(reader: SlideReader, mpp: float) -> Tissue:
    """The mask is empty when the slide holds no tissue."""
    if not 0 < mpp < math.inf:
        raise SlideError("Tissue cannot be found without the slide's scale; set its µm per pixel.")
    overview = reader.overview(_downsample(reader.info.bounds, mpp))
    pixels, box = np.ascontiguousarray(overview.pixels), overview.box
    um_per_pixel = mpp * box.width / pixels.shape[1]
    sample = _sample(pixels)

    if _is_dark_field(sample):
        mask = _glowing(pixels, sample, um_per_pixel)
        ink = np.zeros_like(mask)
    else:
        pixels = _without_black_padding(pixels)
        mask, ink = _stained(pixels, _glass_colour(pixels), um_per_pixel)
    return Tissue(mask > 0, ink > 0, box, mpp)


def _downsample(bounds: Box, mpp: float) -> float:
    """The paper's 32x at 0.25 µm/px; half as fine for a large section, and coarser only to bound memory."""
    downsample = MASK_UM / mpp
    area = bounds.width * bounds.height
    if area / downsample**2 > 2e6:
        downsample *= 2
    return max(1.0, downsample, math.sqrt(area / 16e6))


def _sample(picture: np.ndarray) -> np.ndarray:
    """Evenly spaced pixels as [channels, n], since NumPy is slow along a short last axis."""
    step = max(1, math.isqrt(picture.shape[0] * picture.shape[1] // 20_000))
    picked = np.atleast_3d(picture)[::step, ::step].transpose(2, 0, 1)
    return picked.astype(np.int16, order="C").reshape(len(picked), -1)


def _is_dark_field(sample: np.ndarray) -> bool:
    """Much black and no lit glass. Pure white says nothing: it is what unscanned areas become."""
    darkest = sample.min(0)
    return bool(np.mean(sample.max(0) < 30) > 0.15 and np.mean((darkest > 150) & (darkest < 255)) < 0.02)


def _glowing(pixels: np.ndarray, sample: np.ndarray, um_per_pixel: float) -> np.ndarray:
    background = np.percentile(sample.max(0), 5)
    # Smoothing by the mean, since a median would erase scattered nuclei.
    side = _median_side(um_per_pixel)
    unscanned = cv2.dilate(cv2.inRange(pixels, np.full(3, 255.0), np.full(3, 255.0)), masks.disc(2))
    light = cv2.subtract(reduce(cv2.max, cv2.split(pixels)), unscanned)
    return _tidied(_above(cv2.blur(light, (side, side)), background + 10), um_per_pixel)


def _without_black_padding(pixels: np.ndarray) -> np.ndarray:
    """Some exports fill unscanned areas with black, which would pass for ink."""
    black = cv2.inRange(pixels, np.zeros(3), np.full(3, 3.0))
    border = black.copy()
    border[1:-1, 1:-1] = 0
    if cv2.countNonZero(border) < 0.2 * sum(black.shape):
        return pixels
    return pixels | cv2.dilate(masks.touching(black, border), masks.disc(2))[..., None]


def _glass_colour(pixels: np.ndarray) -> np.ndarray:
    """The brightest colour that is even, faint and widespread; white if there is none."""
    (unevenness,) = _sample(cv2.morphologyEx(cv2.extractChannel(pixels, 1), cv2.MORPH_GRADIENT, masks.disc(1)))
    sample = _sample(pixels)
    darkest, brightest = sample.min(0), sample.max(0)
    scanned = darkest < 255
    # Beside pure white, an even pink is pale tissue sooner than it is glass.
    pinkness = np.minimum(sample[0], sample[2]) - sample[1]
    even = scanned & (unevenness <= 5) & (brightest >= 140) & (brightest - darkest <= 60)
    if scanned.mean() < 0.95:
        even &= pinkness <= 8
    if even.any():
        brightness = sample.sum(0, np.int16) / 3
        glass = even & (np.abs(brightness - np.percentile(brightness[even], 95, method="lower")) <= 5)
        if np.count_nonzero(glass) >= 0.02 * np.count_nonzero(scanned):
            return np.median(sample.compress(glass, 1), 1)
    return np.full(3, 255.0)


def _stained(pixels: np.ndarray, glass: np.ndarray, um_per_pixel: float) -> tuple[np.ndarray, np.ndarray]:
    to_white = np.clip(np.arange(256)[:, None, None] * 255 / glass, 0, 255).round().astype(np.uint8)
    balanced = cv2.LUT(pixels, to_white)
    saturation = cv2.extractChannel(cv2.cvtColor(balanced, cv2.COLOR_RGB2HSV), 1)
    saturation = cv2.medianBlur(saturation, _median_side(um_per_pixel))
    ink = find_ink(balanced, _above(saturation, SATURATION), um_per_pixel)
    for threshold in (SATURATION, GENTLE_SATURATION):
        # Ink goes first so that a drawn ring encloses nothing, and again in case tidying bridged it.
        mask = _tidied(_above(saturation, threshold) & ~ink, um_per_pixel) & ~ink
        # Pale tissue that straddles the threshold comes out in shreds, so it earns the second pass too.
        pale = cv2.mean(saturation, mask)[0] < 2 * SATURATION
        if not pale and cv2.countNonZero(mask) * um_per_pixel**2 / 1e6 >= GENTLE_BELOW_MM2:
            break
    return mask, ink


def _tidied(mask: np.ndarray, um_per_pixel: float) -> np.ndarray:
    pixels_per_mm2 = 1e6 / um_per_pixel**2
    mask = masks.closed(mask, CLOSING_RADIUS_UM / um_per_pixel)
    mask = masks.without_holes(mask, MAX_HOLE_MM2 * pixels_per_mm2)
    return masks.without_specks(mask, min(MIN_TISSUE_MM2 * pixels_per_mm2, mask.size / 10))


def _median_side(um_per_pixel: float) -> int:
    return max(3, 2 * round((MEDIAN_UM / um_per_pixel - 1) / 2) + 1)


def _above(channel: np.ndarray, threshold: float) -> np.ndarray:
    return cv2.threshold(channel, threshold, 255, cv2.THRESH_BINARY)[1]
