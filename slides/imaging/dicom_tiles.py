"""Where the frames of a DICOM slide lie, if they are compressed and fill the level row by row."""

import os
import struct
from array import array
from collections.abc import Callable
from functools import cached_property
from io import FileIO
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid

from slides.imaging.decoders import Decoder, Jpeg
from slides.imaging.discovery import companions, dicom_header
from slides.imaging.header import Level
from slides.imaging.jpeg2000 import Jpeg2000
from slides.imaging.stored_tiles import MAX_TILE_SIDE, Locator, StoredTiles, tile_count

PER_FRAME_GROUPS, PIXEL_DATA = 0x52009230, 0x7FE00010
ENCAPSULATED = b"\xe0\x7f\x10\x00OB\x00\x00\xff\xff\xff\xff"
ITEM, ITEM_TAG, LAST_TAG = struct.Struct("<4sI"), b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"


class DicomTiles(StoredTiles):
    """`start` is where the pixel data's items begin: a table of offsets, which may be empty, and then the frames."""

    def __init__(self, file: FileIO, level: Level, decoder: Decoder, start: int, extended_table: bytes) -> None:
        super().__init__(file, level, decoder)
        self._start, self._extended_table, self._count = start, extended_table, tile_count(level)

    def is_wiped(self, col: int, row: int) -> bool:
        """An offset that leads to no frame can crash OpenSlide."""
        return len(self._offsets) == self._count and not self._encoded(col, row)

    def _encoded(self, col: int, row: int) -> bytes:
        """A frame that is split over several items comes out cut short, which no decoder accepts."""
        if len(self._offsets) != self._count:
            return b""
        offset = self._offsets.item(row * self._columns + col)
        return self._read(offset + ITEM.size, self._item_length(offset))

    @cached_property
    def _offsets(self) -> np.ndarray:
        table_length = self._item_length(self._start)
        first = self._start + ITEM.size + table_length
        if self._extended_table:
            return np.frombuffer(self._extended_table, "<u8", len(self._extended_table) // 8) + first
        if table_length == 4 * self._count:
            pieces = range(self._start + ITEM.size, first, self._longest)
            table = b"".join(self._read(offset, first - offset) for offset in pieces)
            return np.frombuffer(table, "<u4", len(table) // 4).astype(np.uint64) + first
        offsets, position = array("Q"), first
        while len(offsets) < self._count and (length := self._item_length(position)):
            offsets.append(position)
            position += ITEM.size + length
        return np.array(offsets if self._read(position, 4) == LAST_TAG else [], np.uint64)

    def _item_length(self, offset: int) -> int:
        tag, length = ITEM.unpack(self._read(offset, ITEM.size).ljust(ITEM.size, b"\0"))
        return length if tag == ITEM_TAG else 0


def dicom_locator(path: Path, opened: Callable[[Path], FileIO]) -> Locator:
    """A level's file is looked into only when that level is first read."""

    def locate(level: Level) -> StoredTiles | None:
        try:
            series = [path, *companions(path)]
            files = (each for each in series if (header := dicom_header(each)) and header.width == level.width)
            headers = {each: _header(each) for each in files}
            fitting = [(each, *header) for each, header in headers.items() if _is_level(header[0], level)]
            if len({data.SOPInstanceUID for _, data, _ in fitting}) != 1:
                return None
            found, data, start = fitting[0]
            if not start or not _fills_in_order(data, level) or not (decoder := _decoder(data)):
                return None
        except Exception:  # pydicom raises many unrelated types on damaged files.
            return None
        file = opened(found)
        if tile_count(level) * ITEM.size > os.fstat(file.fileno()).st_size:
            return None
        return DicomTiles(file, level, decoder, start, data.get("ExtendedOffsetTable") or b"")

    return locate


def _header(path: Path) -> tuple[pydicom.Dataset, int | None]:
    """Also where the items of the pixel data start. None if frames have their own positions, or are not compressed."""
    with path.open("rb") as file:
        data = pydicom.filereader.read_partial(file, lambda tag, vr, length: tag in (PER_FRAME_GROUPS, PIXEL_DATA))
        encapsulated = file.read(len(ENCAPSULATED)) == ENCAPSULATED
        return data, file.tell() if encapsulated else None


def _is_level(data: pydicom.Dataset, level: Level) -> bool:
    """A label or overview picture of the same size is not."""
    sizes = data.TotalPixelMatrixRows, data.Columns, data.Rows
    return data.ImageType[2] == "VOLUME" and sizes == (level.height, level.tile_width, level.tile_height)


def _fills_in_order(data: pydicom.Dataset, level: Level) -> bool:
    """Further focal planes or optical paths would add frames, and a level split over files would lack some."""
    return data.get("DimensionOrganizationType") == "TILED_FULL" and data.NumberOfFrames == tile_count(level)


def _decoder(data: pydicom.Dataset) -> Decoder | None:
    size, syntax, colours = (data.Columns, data.Rows), data.file_meta.TransferSyntaxUID, data.PhotometricInterpretation
    if max(size) > MAX_TILE_SIDE:
        return None
    if syntax == uid.JPEGBaseline8Bit and colours in ("RGB", "YBR_FULL_422"):
        return Jpeg(*size, ycbcr=colours != "RGB")
    if syntax in (uid.JPEG2000, uid.JPEG2000Lossless) and colours in ("RGB", "YBR_ICT", "YBR_RCT"):
        return Jpeg2000(*size, ycbcr=False)  # The stream itself undoes those two transforms.
    return None
