"""JPEG 2000 tiles, decoded only as far as the resolution that is wanted.

imagecodecs has no option for that, and Pillow, which has, holds the interpreter's lock while it decodes. But where
the finest resolutions come last, a header that leaves them out makes the same data a valid smaller picture.
"""

import struct
from functools import cache

import cv2
import imagecodecs
import numpy as np

from slides.imaging.decoders import MAX_SHRINK, Decoder
from slides.imaging.header import Pixels

# After the signature and profile: the picture's size and corner, its one tile's size and corner, and its components.
SIZE, SIZE_AT = struct.Struct(">8IH9s"), 8
AFTER_SIZE = SIZE_AT + SIZE.size
FULL_COLOUR, HALVED_CHROMA = b"\x07\x01\x01" * 3, b"\x07\x01\x01" + b"\x07\x02\x01" * 2

# The coding style: length, flags, packet order, layers, colour transform, halvings, code blocks and wavelet.
STYLE = struct.Struct(">HBBHBB3sB")
STYLE_MARKER, DATA_MARKER = b"\xff\x52", b"\xff\x93"
# Quantisation, lengths, comments and the start of the tile hold for the smaller picture too.
HARMLESS_MARKERS = {bytes([0xFF, code]) for code in (0x5C, 0x5D, 0x55, 0x57, 0x58, 0x64, 0x90)}
LAYER_FIRST, RESOLUTION_FIRST = 0, (1, 2)


class Jpeg2000(Decoder):
    signature = b"\xff\x4f\xff\x51"

    def __init__(self, width: int, height: int, ycbcr: bool) -> None:
        super().__init__(width, height)
        self._ycbcr = ycbcr
        self._samplings = (FULL_COLOUR, HALVED_CHROMA) if ycbcr and width % 16 == 0 else (FULL_COLOUR,)

    def decode(self, data: bytes, out: Pixels) -> Pixels | None:
        if not data.startswith(self.signature) or len(data) < AFTER_SIZE:
            return None
        width, height, x, y, tile_width, tile_height, tile_x, tile_y, count, sampling = SIZE.unpack_from(data, SIZE_AT)
        expected = (width, height, count) == (self.width, self.height, 3) and sampling in self._samplings
        if not expected or x or y or tile_x or tile_y or tile_width < width or tile_height < height:
            return None
        shrink, reversible = min(width // out.shape[1], MAX_SHRINK), False
        if shrink > 1:
            data, shrink, reversible = _reduced(data, shrink)
        try:
            pixels = imagecodecs.jpeg2k_decode(data)
        except (imagecodecs.Jpeg2kError, NotImplementedError):
            return None
        if self._ycbcr and sampling == FULL_COLOUR:  # imagecodecs converts only where chroma is halved.
            pixels = cv2.cvtColor(pixels.take([0, 2, 1], axis=2), cv2.COLOR_YCrCb2RGB)
        if shrink > 1:
            taps = _centring(shrink, reversible)
            pixels = cv2.sepFilter2D(pixels, -1, taps, taps, anchor=(1, 1), borderType=cv2.BORDER_REPLICATE)
        return pixels


def _reduced(data: bytes, shrink: int) -> tuple[bytes, int, bool]:
    """The stream of a picture up to `shrink` times smaller, how much smaller it is, and whether its wavelet is 5/3."""
    start = _only_style(data)
    if start is None:
        return data, 1, False
    length, flags, order, layers, transform, halvings, blocks, wavelet = STYLE.unpack_from(data, start)
    if order not in RESOLUTION_FIRST and (order, layers) != (LAYER_FIRST, 1):
        return data, 1, False
    dropped = min(halvings, shrink.bit_length() - 1)
    precincts = data[start + STYLE.size : start + length][: halvings + 1 - dropped]
    style = STYLE.pack(
        STYLE.size + len(precincts), flags, order, layers, transform, halvings - dropped, blocks, wavelet
    )
    width, height, *_, count, sampling = SIZE.unpack_from(data, SIZE_AT)
    size = SIZE.pack(*(width >> dropped, height >> dropped, 0, 0) * 2, count, sampling)
    parts = [data[:SIZE_AT], size, data[AFTER_SIZE:start], style, precincts, data[start + length :]]
    return b"".join(parts), 1 << dropped, wavelet == 1


def _only_style(data: bytes) -> int | None:
    """Where the coding style's fields start, unless anything else in the header has a say in the packets."""
    styles, position = [], AFTER_SIZE
    while (marker := data[position : position + 2]) != DATA_MARKER:
        length = int.from_bytes(data[position + 2 : position + 4])
        if marker == STYLE_MARKER and length >= STYLE.size:
            styles.append(position + 2)
        elif marker not in HARMLESS_MARKERS:
            return None
        position += 2 + length
    return styles[0] if len(styles) == 1 else None


@cache
def _centring(shrink: int, reversible: bool) -> np.ndarray:
    """Cubic taps that move each sample from the first of the pixels that it stands for to their middle."""
    # The 5/3 wavelet leaves a sharper picture than 9/7, and comes nearest to area averages with a softer cubic.
    offset, sharpness = 0.5 - 0.5 / shrink, -0.25 if reversible else -0.7
    before, beyond = sharpness * offset * (1 - offset) ** 2, sharpness * offset**2 * (1 - offset)
    here = (sharpness + 2) * offset**3 - (sharpness + 3) * offset**2 + 1
    return np.array([before, here, 1 - before - here - beyond, beyond], np.float32)
