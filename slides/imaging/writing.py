"""Small pictures as slides."""

from pathlib import Path

import tifffile

from slides.imaging.header import Pixels
from slides.imaging.resizing import resized

MICRONS_PER_CM = 10_000
QUALITY = 88


def write_pyramid(path: str | Path, pixels: Pixels, mpp: float | None, tile: int = 256, description: str = "") -> None:
    """Write RGB pixels as a tiled JPEG TIFF, halving them until a level fits in one tile."""
    full_height, full_width, _ = pixels.shape
    with tifffile.TiffWriter(path) as tiff:
        while True:
            height, width, _ = pixels.shape
            per_cm = mpp and MICRONS_PER_CM / mpp * width / full_width
            tiff.write(
                pixels,
                tile=(tile, tile),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": QUALITY},
                subfiletype=int((height, width) != (full_height, full_width)),
                resolution=(per_cm, per_cm) if per_cm else None,
                resolutionunit="centimeter" if per_cm else None,
                description=description.encode() or None,
                metadata=None,
            )
            if max(height, width) <= tile or min(height, width) < 2:
                return
            pixels = resized(pixels[: height // 2 * 2, : width // 2 * 2], (width // 2, height // 2))
