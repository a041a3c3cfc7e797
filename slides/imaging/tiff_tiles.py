"""Where the tiles of Aperio, Philips, generic TIFF and Hamamatsu NDPI files lie."""

from collections.abc import Iterable
from functools import cache
from io import FileIO

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from slides.imaging.decoders import END, Decoder, Jpeg, Lossless, frame_fields
from slides.imaging.header import Level, SlideInfo
from slides.imaging.jpeg2000 import Jpeg2000
from slides.imaging.stored_tiles import MAX_TILE_SIDE, Locator, StoredTiles, tile_count

APERIO_JPEG_2000 = {COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC}
LOSSLESS = {
    COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS,
    COMPRESSION.ZSTD,
}  # fmt: skip

NDPI_LENS, NDPI_FOCAL_PLANE = 65421, 65424
STRIP_HEIGHT, STACKED_HEIGHT, MAX_STRIP_WIDTH = 8, 64, 8192
# Up to this size, OpenSlide has read a whole level before the tables of a large file are loaded.
SMALL_NDPI_LEVEL = 2**19
RESTARTS = [bytes([0xFF, 0xD0 + number]) for number in range(8)]


class TiffTiles(StoredTiles):
    def __init__(self, file: FileIO, level: Level, decoder: Decoder, places: np.ndarray) -> None:
        super().__init__(file, level, decoder)
        self._offsets, self._lengths = places

    def is_absent(self, col: int, row: int) -> bool:
        return not self._lengths.item(row * self._columns + col)

    def is_wiped(self, col: int, row: int) -> bool:
        return not self._encoded(col, row).startswith(self.decoder.signature)

    def _encoded(self, col: int, row: int) -> bytes:
        index = row * self._columns + col
        return self._read(self._offsets.item(index), self._lengths.item(index))


class NdpiTiles(StoredTiles):
    """An NDPI level is one JPEG that restarts after every thin strip. A stack of strips makes a JPEG of its own.

    OpenSlide adds levels that are a stored one decoded `shrink` times smaller.
    """

    def __init__(self, file: FileIO, level: Level, header: bytes, places: np.ndarray, shrink: int) -> None:
        width, height = level.tile_width * shrink, STACKED_HEIGHT * shrink
        super().__init__(file, level, Jpeg(width, height, ycbcr=True))
        self.tile_height, self.worth_keeping = STACKED_HEIGHT, True
        self._offsets, self._lengths = places
        self._header = header.replace(frame_fields(width, STRIP_HEIGHT), frame_fields(width, height))
        self._stacked, self._strip_rows = height // STRIP_HEIGHT, level.height // level.tile_height
        self._longest //= self._stacked // 2

    def _encoded(self, col: int, row: int) -> bytes:
        parts: list[bytes | memoryview] = [self._header]
        for number in range(self._stacked):
            # The last strip is repeated to fill the last tile.
            index = min(row * self._stacked + number, self._strip_rows - 1) * self._columns + col
            data = self._read(self._offsets.item(index) - 2, self._lengths.item(index) + 2)
            # The table of restarts is only a hint, so the markers on both sides must bear it out.
            if (index and data[:2] != RESTARTS[(index - 1) % 8]) or data[-2:] not in (RESTARTS[index % 8], END):
                return b""
            parts += memoryview(data)[2:-2], RESTARTS[number % 8]
        return b"".join([*parts[:-1], END])


def tiff_locator(file: FileIO, info: SlideInfo) -> Locator:
    ndpi, levels_of = info.vendor == "hamamatsu", VENDORS[info.vendor]

    @cache
    def found() -> dict[Level, StoredTiles]:
        try:
            with tifffile.TiffFile(file, is_ndpi=ndpi) as tiff:
                # One page at a time, since each focal plane of a z-stack has tables of many megabytes.
                return levels_of(file, (page.aspage() for page in tiff.pages), info)
        except Exception:  # tifffile raises many unrelated types on damaged files, and Hamamatsu's VMS is no TIFF.
            return {}

    return lambda level: None if ndpi and level.width * level.height <= SMALL_NDPI_LEVEL else found().get(level)


def _tiff_levels(file: FileIO, pages: Iterable[TiffPage], info: SlideInfo) -> dict[Level, StoredTiles]:
    aperio = info.vendor == "aperio"
    pyramid = [page for number, page in enumerate(pages) if aperio or not number or page.is_reduced]
    return {
        level: TiffTiles(file, level, decoder, _places(page))
        for level in info.levels
        if (page := _only_page(pyramid, level)) is not None and (decoder := _decoder(page, aperio))
    }


def _philips_levels(file: FileIO, pages: Iterable[TiffPage], info: SlideInfo) -> dict[Level, StoredTiles]:
    """Every tiled page is the next level, padded on the right and below."""
    found: dict[Level, StoredTiles] = {}
    for level, page in zip(info.levels, (page for page in pages if page.is_tiled), strict=True):
        covers = page.imagewidth >= level.width and page.imagelength >= level.height
        if covers and page.tile == (level.tile_height, level.tile_width) and (decoder := _decoder(page, aperio=False)):
            rows, columns = -(-page.imagelength // page.tilelength), -(-page.imagewidth // page.tilewidth)
            places = _places(page).reshape(2, rows, columns)[..., : -(-level.width // level.tile_width)]
            found[level] = TiffTiles(file, level, decoder, places.reshape(2, -1))
    return found


def _ndpi_levels(file: FileIO, pages: Iterable[TiffPage], info: SlideInfo) -> dict[Level, StoredTiles]:
    pyramid = [page for page in pages if _holds_strips_in_focus(page)]
    places = {page.offset: _places(page) for page in pyramid}
    return {
        level: NdpiTiles(file, level, page.jpegheader, places[page.offset], shrink)
        for level in info.levels
        if (shrink := STRIP_HEIGHT // level.tile_height)
        and (page := _only_page(pyramid, level, shrink)) is not None
        and page.jpegheader
    }


def _holds_strips_in_focus(page: TiffPage) -> bool:
    """Strips of 16 rows are left out: their colours are smoothed downwards, which stacking would change."""
    return (
        page.tags.valueof(NDPI_LENS, 0) > 0
        and page.tags.valueof(NDPI_FOCAL_PLANE, 0) == 0
        and page.jpegheader is not None
        and page.jpegheader.count(frame_fields(page.tilewidth, STRIP_HEIGHT)) == 1
        and page.tilewidth <= MAX_STRIP_WIDTH
        and page.imagelength % STRIP_HEIGHT == page.imagewidth % page.tilewidth == 0
        and simplejpeg.decode_jpeg_header(page.jpegheader + END)[2] == "YCbCr"
    )


def _only_page(pages: list[TiffPage], level: Level, shrink: int = 1) -> TiffPage | None:
    """None too if several fit, since only OpenSlide knows which it took."""
    wanted = [side * shrink for side in (level.width, level.height, level.tile_width, level.tile_height)]
    fitting = [page for page in pages if [page.imagewidth, page.imagelength, page.tilewidth, page.tilelength] == wanted]
    if len(fitting) != 1:
        return None
    (page,) = fitting
    return page if len(page.dataoffsets) == len(page.databytecounts) == tile_count(level) else None


def _places(page: TiffPage) -> np.ndarray:
    return np.array([page.dataoffsets, page.databytecounts], np.uint64)


def _decoder(page: TiffPage, aperio: bool) -> Decoder | None:
    size = page.tilewidth, page.tilelength
    plain = (page.samplesperpixel, page.bitspersample, page.planarconfig) == (3, 8, tifffile.PLANARCONFIG.CONTIG)
    if not plain or max(size) > MAX_TILE_SIDE:
        return None
    if page.compression == COMPRESSION.JPEG and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        return Jpeg(*size, page.photometric == PHOTOMETRIC.YCBCR, page.jpegtables or b"")
    if page.compression in APERIO_JPEG_2000 and aperio:
        return Jpeg2000(*size, ycbcr=page.compression == COMPRESSION.APERIO_JP2000_YCBC)
    as_written = page.fillorder == page.sampleformat == page.tags.valueof("Orientation", 1) == 1
    if page.compression in LOSSLESS and page.photometric == PHOTOMETRIC.RGB and as_written and not page.extrasamples:
        return Lossless(*size, page.compression, page.predictor)
    return None


# Other vendors' TIFF files overlap or offset their tiles, which only OpenSlide knows how to place.
VENDORS = {"aperio": _tiff_levels, "generic-tiff": _tiff_levels, "philips": _philips_levels, "hamamatsu": _ndpi_levels}
