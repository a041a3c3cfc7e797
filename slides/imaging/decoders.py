"""From a stored tile's bytes to its pixels. No decoder takes the size of its result from those bytes."""

import re
import struct
from abc import ABC, abstractmethod

import imagecodecs
import numpy as np
import simplejpeg

from slides.imaging.header import Pixels

MAX_SHRINK = 8

START, END = b"\xff\xd8", b"\xff\xd9"
BASELINE_FRAME, SCAN, FIRST_METADATA = 0xC0, 0xDA, 0xE0
MARKER_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
# Only the container says whether samples are RGB or YCbCr. This segment passes that on to any decoder.
ADOBE_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


class Decoder(ABC):
    """For tiles of one size. Safe to share between threads."""

    signature = b""  # What every tile starts with.

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height

    @abstractmethod
    def decode(self, data: bytes, out: Pixels) -> Pixels | None:
        """The tile, no smaller than contiguous `out`, which is used if it fits. None if it is damaged or unusual.

        `out` has the tile's size, or that halved any number of times.
        """

    def _room(self, out: Pixels, most_shrink: int) -> Pixels:
        if out.shape[1] * most_shrink >= self.width:
            return out
        return np.empty((self.height // most_shrink, self.width // most_shrink, 3), np.uint8)


class Jpeg(Decoder):
    signature = START

    def __init__(self, width: int, height: int, ycbcr: bool, tables: bytes = b"") -> None:
        super().__init__(width, height)
        self._frame = frame_fields(width, height)
        self._prefix = b"".join([START, ADOBE_SEGMENT, bytes([ycbcr]), *coding_segments(tables)[0]])

    def decode(self, data: bytes, out: Pixels) -> Pixels | None:
        segments, scan = coding_segments(data)
        stream = b"".join([self._prefix, *segments, memoryview(data)[scan:]])
        out = self._room(out, MAX_SHRINK)
        height, width, _ = out.shape
        try:
            shape = simplejpeg.decode_jpeg(stream, min_height=height, min_width=width, buffer=out).shape
        except ValueError:
            return None
        return out if shape == out.shape else None

    def as_jpeg(self, data: bytes) -> bytes | None:
        segments, scan = coding_segments(data)
        if not any(segment[1] == BASELINE_FRAME and segment[4:10] == self._frame for segment in segments):
            return None
        end = MARKER_AFTER_SCAN.search(data, scan + 2)
        if not data.startswith(b"\xff\xda", scan) or end is None or end[0] != END:
            return None
        return b"".join([self._prefix, *segments, memoryview(data)[scan : end.end()]])


class Lossless(Decoder):
    """TIFF's own compressions. A tile goes to libtiff as a file of one strip, since its LZW is the fastest at hand."""

    def __init__(self, width: int, height: int, compression: int, predictor: int) -> None:
        super().__init__(width, height)
        # Size, bits, compression, RGB, where the strip starts, samples and predictor.
        self._tags = {256: width, 257: height, 258: 8, 259: compression, 262: 2, 273: 8, 277: 3, 317: predictor}

    def decode(self, data: bytes, out: Pixels) -> Pixels | None:
        tags = sorted((self._tags | {279: len(data)}).items())
        entries = (struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags)
        file = b"".join([b"II*\0", struct.pack("<I", 8 + len(data)), data, struct.pack("<H", len(tags)), *entries])
        out = self._room(out, 1)
        try:
            imagecodecs.tiff_decode(file + bytes(4), out=out)
        except (imagecodecs.TiffError, ValueError, IndexError):
            return None
        return out


def frame_fields(width: int, height: int) -> bytes:
    """How a JPEG frame header describes 8-bit colour of this size."""
    return struct.pack(">BHHB", 8, height, width, 3)


def coding_segments(data: bytes) -> tuple[list[bytes], int]:
    """A JPEG stream's header segments, less comments and application data, and where its scan starts."""
    segments, position, last = [], 2, len(data) - 4
    while position <= last and data[position] == 0xFF and (marker := data[position + 1]) != SCAN:
        end = position + 2 + (data[position + 2] << 8 | data[position + 3])
        if marker < FIRST_METADATA:
            segments.append(data[position:end])
        position = end
    return segments, position
