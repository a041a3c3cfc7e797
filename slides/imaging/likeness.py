"""A fingerprint of a slide's picture, which survives another format, compression or resolution.

It holds the fine detail of the tissue at 64 x 64 pixels. Outlines are clipped away, since serial sections share them.
"""

import cv2
import numpy as np

from slides.imaging.reader import Box, SlideReader
from slides.imaging.tissue import Tissue

LIKENESS_BYTES = 128
MOST_DIFFERING = 0.2  # of the bits. Unrelated pictures differ in half.

_SIDE = 64
_BAND = slice(8, 40)  # of spatial frequencies
_CLIP, _LEAST_DETAIL = 3, 0.5  # grey levels
_SPREADS = 1.75  # the half-width of an evenly filled square, in standard deviations


def likeness_of(reader: SlideReader, tissue: Tissue) -> bytes | None:
    """None where there is too little tissue or detail to tell slides apart."""
    if not (box := _around(tissue)):
        return None
    pixels = np.ascontiguousarray(reader.read(box, (2 * _SIDE, 2 * _SIDE)))
    grey: np.ndarray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    grey = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    detail = np.clip(grey - cv2.blur(grey, (3, 3)), -_CLIP, _CLIP)
    if np.abs(detail).mean() < _LEAST_DETAIL:
        return None
    return np.packbits(cv2.dct(detail)[_BAND, _BAND] > 0).tobytes()


def alike(likenesses: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Takes them as rows of 64-bit words."""
    return np.bitwise_count(likenesses ^ own).sum(axis=1) <= MOST_DIFFERING * 8 * LIKENESS_BYTES


def _around(tissue: Tissue) -> Box | None:
    """On a coarse grid, so that a copy gets the same box although its mask differs a little."""
    moments, frame = cv2.moments(tissue.mask.view(np.uint8), binaryImage=True), tissue.box
    if not (area := moments["m00"]):
        return None
    size = np.array([frame.width, frame.height])
    pixel = size / tissue.mask.shape[::-1]
    centre = (np.array([moments["m10"], moments["m01"]]) / area + 0.5) * pixel
    reach = _SPREADS * np.sqrt(np.array([moments["mu20"], moments["mu02"]]) / area) * pixel
    step = size / 2 ** np.floor(np.log2(size / np.clip(reach, 1, size)))
    edges = np.floor((centre - reach) / step), np.ceil((centre + reach) / step)
    start, end = (np.rint(np.clip(edge * step, 0, size)).astype(int) for edge in edges)
    if (end - start).min() < 2 * _SIDE:
        return None
    return Box(*(start + np.array([frame.x, frame.y])).tolist(), *(end - start).tolist())
