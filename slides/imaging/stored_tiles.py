"""A level's tiles, read where they lie in the file. What they cannot give is left to OpenSlide."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from io import FileIO

from slides.imaging.decoders import Decoder, Jpeg
from slides.imaging.header import Level, Pixels, SlideError
from slides.imaging.resizing import resized

MAX_TILE_SIDE = 2048


class StoredTiles(ABC):
    """Each container says how to find a tile's bytes. Safe to share between threads."""

    def __init__(self, file: FileIO, level: Level, decoder: Decoder) -> None:
        self.decoder = decoder
        self.tile_width, self.tile_height = level.tile_width, level.tile_height
        self.worth_keeping = not isinstance(decoder, Jpeg)
        self._file = file
        self._columns = -(-level.width // level.tile_width)
        self._longest = 6 * decoder.width * decoder.height + 2**20

    def is_absent(self, col: int, row: int) -> bool:
        """Whether it is known never to have been stored."""
        return False

    def is_wiped(self, col: int, row: int) -> bool:
        """Whether it is known to be no picture at all, as after a failed copy, so that OpenSlide need not be asked."""
        return False

    def decode_into(self, col: int, row: int, out: Pixels) -> bool:
        """Decode at the size of contiguous `out`: the tile's own, or that halved any number of times."""
        data = self._encoded(col, row)
        pixels = self.decoder.decode(data, out) if data else None
        if pixels is not None and pixels is not out:
            out[:] = resized(pixels, (out.shape[1], out.shape[0]))
        return pixels is not None

    def as_jpeg(self, col: int, row: int) -> bytes | None:
        """The tile as a JPEG file that holds nothing but its pixels, if that needs no decoding."""
        return self.decoder.as_jpeg(self._encoded(col, row)) if isinstance(self.decoder, Jpeg) else None

    @abstractmethod
    def _encoded(self, col: int, row: int) -> bytes:
        """Empty if the tile is not where the file says."""

    def _read(self, offset: int, length: int) -> bytes:
        if min(offset, length) < 0 or offset >= 2**62:
            return b""
        try:
            return os.pread(self._file.fileno(), min(length, self._longest), offset)
        except OSError as error:
            raise SlideError(f"The slide's file cannot be read ({error.strerror}): check its disk or share.") from error


Locator = Callable[[Level], StoredTiles | None]


def tile_count(level: Level) -> int:
    return -(-level.width // level.tile_width) * -(-level.height // level.tile_height)
