"""Synthetic pictures and slide files for tests."""

from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

GLASS = (243, 243, 243)
EOSIN = (226, 150, 190)
HAEMATOXYLIN = (95, 55, 145)


def tissue_mask(width, height, cover=0.8):
    """Where tissue_picture puts tissue: a central ellipse that spans `cover` of each side (2 fills the picture)."""
    y, x = np.ogrid[:height, :width]
    return ((x + 0.5) / width - 0.5) ** 2 + ((y + 0.5) / height - 0.5) ** 2 < (cover / 2) ** 2


def tissue_picture(width, height, seed=0, cover=0.8, stroma=EOSIN, nuclei=0.15, glass=GLASS):
    """Mottled pink with purple dots, which take about `nuclei` of its area, on glass."""
    rng = np.random.default_rng(seed)

    def noise(grain):
        coarse = rng.integers(0, 256, (height // grain + 2, width // grain + 2), np.uint8)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    shades = np.linspace(-18, 18, 256)[:, None] + stroma
    picture = shades.clip(0, 255).astype(np.uint8).take(noise(24), axis=0)
    picture[noise(8) < 255 * nuclei] = HAEMATOXYLIN
    picture = cv2.blur(picture, (3, 3))
    picture[~tissue_mask(width, height, cover)] = glass
    return picture


def write_slide(
    path, pixels, mpp=0.5, tile=256, colour="rgb", downsamples=(1, 4, 16), icc=None, description="",
    vendor="aperio", compression="jpeg", quality=90, absent=(), compressionargs=None, encode=None,
    **options,
):  # fmt: skip
    """Write a pyramid and return its path.

    `vendor` is "aperio" or "generic-tiff". RGBA pixels need compression="deflate" and the generic vendor.
    `absent` lists the (col, row) of level-0 tiles to leave out. `encode` makes a tile's bytes, and other `options`
    go to tifffile.
    """
    height, width, _ = pixels.shape
    if vendor == "aperio":
        fields = [f"Aperio Image Library v12\r\n{width}x{height} ({tile}x{tile})", description, mpp and f"MPP = {mpp}"]
        description = "|".join(filter(None, fields))
    with tifffile.TiffWriter(path) as tiff:
        for index, downsample in enumerate(downsamples):
            size = max(1, int(width / downsample)), max(1, int(height / downsample))
            level = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            tiles = tiles_of(level, tile, () if index else absent)
            tiles = map(encode, tiles) if encode else tiles
            options |= {"photometric": "rgb", "compressionargs": compressionargs}
            if compression == "jpeg":
                tiles = (jpeg_tile(each, colour, quality) for each in tiles)
                options |= {
                    "photometric": colour,
                    "subsampling": (1, 1) if colour == "rgb" else (2, 2),
                    "compressionargs": {"outcolorspace": colour},
                }
            if vendor != "aperio":
                options["subfiletype"] = int(index > 0)
                if mpp:
                    options |= {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "centimeter"}
            tiff.write(
                tiles, shape=level.shape, dtype="uint8", tile=(tile, tile), compression=compression,
                description=description.encode() or None, iccprofile=icc, metadata=None, **options,
            )  # fmt: skip
    return Path(path)


def write_flat_giant(path, side=40_000, colour=EOSIN, tile=1024):
    """A one-level slide of one colour: huge in pixels, small on disk."""
    encoded = imagecodecs.jpeg8_encode(np.full((tile, tile, 3), colour, np.uint8), level=90, optimize=True)
    tifffile.imwrite(
        path, (encoded for _ in range((-(-side // tile)) ** 2)), shape=(side, side, 3), dtype="uint8",
        tile=(tile, tile), compression="jpeg", photometric="ycbcr", subsampling=(2, 2), metadata=None,
        resolution=(20_000, 20_000), resolutionunit="centimeter",
    )  # fmt: skip
    return Path(path)


def damage_tile(path, col, row, level=0, keep=0):
    """Overwrite one stored tile with zeros, after its first `keep` bytes."""
    with tifffile.TiffFile(path) as tiff:
        page = [page for page in tiff.pages if page.is_tiled][level]
        index = row * -(-page.imagewidth // page.tilewidth) + col
        offset, length = page.dataoffsets[index], page.databytecounts[index]
    with Path(path).open("r+b") as file:
        file.seek(offset + keep)
        file.write(bytes(length - keep))


def tiles_of(level, side, absent):
    height, width, _ = level.shape
    padded = np.pad(level, ((0, -height % side), (0, -width % side), (0, 0)))
    for row, col in np.ndindex(len(padded) // side, padded.shape[1] // side):
        tile = padded[row * side : (row + 1) * side, col * side : (col + 1) * side]
        yield None if (col, row) in absent else np.ascontiguousarray(tile)


def jpeg_tile(tile, colour, quality):
    if tile is None:
        return b""
    if colour == "ycbcr":
        return imagecodecs.jpeg8_encode(tile, level=quality, subsampling="420")
    data = imagecodecs.jpeg8_encode(tile, level=quality, colorspace="rgb", outcolorspace="rgb", subsampling="444")
    # As in scanners' files, nothing inside the tile says that it is RGB: no Adobe segment, and numbered components.
    data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]
    data = data.replace(b"\x03R\x11\x00G\x11\x00B\x11\x00", b"\x03\x00\x11\x00\x01\x11\x00\x02\x11\x00", 1)
    return data.replace(b"\x03R\x00G\x00B\x00", b"\x03\x00\x00\x01\x00\x02\x00", 1)
