"""From a scanner's colours to sRGB, for every display alike. Models see the file's own colours."""

import io
from functools import lru_cache
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from PIL import Image, ImageCms

from slides.imaging.reader import Pixels, SlideReader

# Looking colours up is five times as fast as converting them. With 7 bits a channel, none is off by over one level.
TABLE_LEVELS = np.linspace(0, 255, 128).round().astype(np.uint8)

# A profile can be 13 MB, too much to compare for each tile.
_table_of_reader: WeakKeyDictionary[SlideReader, np.ndarray | None] = WeakKeyDictionary()


def to_srgb(reader: SlideReader, pixels: Pixels) -> Pixels:
    """The [height, width, 3] pixels as they should be shown. The array passed in is left as it is."""
    table = _table(reader)
    if table is None:
        return pixels
    packed = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<u4")
    places = (packed >> 1 & 0x7F) | (packed >> 2 & 0x7F << 7) | (packed >> 3 & 0x7F << 14)
    return np.asarray(cv2.cvtColor(table.take(places, mode="wrap").view(np.uint8), cv2.COLOR_RGBA2RGB))


def is_srgb(reader: SlideReader) -> bool:
    """Whether the file's colours can be shown as they are."""
    return _table(reader) is None


def _table(reader: SlideReader) -> np.ndarray | None:
    if reader not in _table_of_reader:
        _table_of_reader[reader] = _build(reader.icc_profile) if reader.icc_profile else None
    return _table_of_reader[reader]


@lru_cache(maxsize=8)
def _build(profile: bytes) -> np.ndarray | None:
    """Each colour's sRGB bytes, packed into one number, in 8 MB.

    None if the profile changes nothing, or is unusable: a browser shows such a picture unconverted too.
    """
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent)
    except (ImageCms.PyCMSError, ValueError):
        return None
    probe = _colour_cube(np.arange(0, 256, 17, dtype=np.uint8))
    if cv2.absdiff(_converted(transform, probe), probe).max() <= 1:
        return None
    return cv2.cvtColor(_converted(transform, _colour_cube(TABLE_LEVELS)), cv2.COLOR_RGB2RGBA).view("<u4").ravel()


def _colour_cube(levels: np.ndarray) -> Pixels:
    """A picture of every mix of these levels, in which red changes fastest and blue slowest."""
    return np.stack(np.meshgrid(levels, levels, levels, indexing="ij", copy=False)[::-1], 3).reshape(len(levels), -1, 3)


def _converted(transform: ImageCms.ImageCmsTransform, pixels: Pixels) -> Pixels:
    return np.asarray(transform.apply(Image.fromarray(pixels)))
