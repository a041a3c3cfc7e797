"""Synthetic NDPI, Philips and DICOM slides, and JPEG 2000 tiles as Aperio writes them."""

import io
import re
import struct
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image
from pydicom import encaps, uid
from pydicom.dataset import Dataset, FileMetaDataset

from tests.slides.synthetic import jpeg_tile, tiles_of

TEXT, LONG, RATIONAL, SIGNED_LONG, FLOAT = 2, 4, 5, 9, 11


def write_ndpi(path, pixels, mpp=0.5, strip=512, downsamples=(1, 4), quality=90, subsampling="4:4:4", other_plane=None):
    """`strip` is the width of level 0's restart intervals. `other_plane` comes first, at a focal depth off zero."""
    planes = [(-1200, other_plane)] * (other_plane is not None) + [(0, pixels)]
    file, link = bytearray(b"II*\0" + bytes(8)), 4
    for downsample in downsamples:
        for depth, plane in planes:
            level = _reduced(plane, downsample)
            blocks = strip // downsample // (8 if subsampling == "4:4:4" else 16)
            jpeg = _saved(level, "JPEG", quality=quality, subsampling=subsampling, restart_marker_blocks=blocks)
            scan = jpeg.index(b"\xff\xda") + 14
            starts = [scan, *(scan + marker.end() for marker in re.finditer(rb"\xff[\xd0-\xd7]", jpeg[scan:]))]
            numbers = {256: level.shape[1], 257: len(level), 258: 8, 259: 7, 262: 6, 273: len(file), 277: 3}
            numbers |= {278: len(level), 279: len(jpeg), 296: 3, 65420: 1}
            tags = {tag: (LONG, 1, struct.pack("<I", value)) for tag, value in numbers.items()}
            tags[271] = TEXT, 10, b"synthetic\0"
            tags[282] = tags[283] = RATIONAL, 1, struct.pack("<II", round(1e4 / mpp / downsample), 1)
            tags[65421] = FLOAT, 1, struct.pack("<f", 20 / downsample)
            tags[65424] = SIGNED_LONG, 1, struct.pack("<i", depth)
            tags[65426] = LONG, len(starts), np.array(starts, "<u4").tobytes()
            file += jpeg
            entries = b""
            for tag, (kind, count, value) in sorted(tags.items()):
                entries += struct.pack("<HHI", tag, kind, count)
                entries += value if len(value) == 4 else struct.pack("<I", len(file))
                file += value
            struct.pack_into("<Q", file, link, len(file))
            file += struct.pack("<H", len(tags)) + entries
            link = len(file)
            file += bytes(8 + 4 * len(tags))
    Path(path).write_bytes(file)
    return Path(path)


def write_philips(path, pixels, mpp=0.5, tile=128, downsamples=(1, 2, 4), quality=90, absent=()):
    """Reduced levels are padded with a black tile's width and height. `absent` tiles are left out of every level."""

    def array(name, kind, items):
        objects = "".join(f'<DataObject ObjectType="{kind}">{item}</DataObject>' for item in items)
        return f'<Attribute Name="{name}"><Array>{objects}</Array></Attribute>'

    spacing = '<Attribute Name="DICOM_PIXEL_SPACING">"{0}" "{0}"</Attribute>'
    spacings = [spacing.format(mpp * factor / 1000) for factor in downsamples]
    levels = array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    image = f'<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>{spacings[0]}{levels}'
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [image])
    with tifffile.TiffWriter(path) as tiff:
        for factor in downsamples:
            level = np.pad(_reduced(pixels, factor), [(0, tile * (factor > 1))] * 2 + [(0, 0)])
            tiff.write(
                (jpeg_tile(each, "ycbcr", quality) for each in tiles_of(level, tile, absent)), shape=level.shape,
                dtype="uint8", tile=(tile, tile), compression="jpeg", photometric="ycbcr", subsampling=(2, 2),
                description=f'<DataObject ObjectType="DPUfsImport">{images}</DataObject>', software="Philips DP v1.0",
                subfiletype=int(factor > 1), metadata=None,
            )  # fmt: skip
    return Path(path)


def write_dicom(
    folder, pixels, mpp=0.5, tile=256, colours="YBR_FULL_422", downsamples=(1, 4), table="basic", quality=90,
    fragments=1, order=None, label=None,
):  # fmt: skip
    """Write a series, and return level 0's path.

    `table` of offsets is "basic", "extended" or "none". `order` lists the numbers of the level-0 tiles to store, each
    with its own position. `label` is a picture.
    """
    folder.mkdir(exist_ok=True)
    series = uid.generate_uid(entropy_srcs=[folder.name])
    pictures = [(f"{factor}.dcm", "VOLUME", _reduced(pixels, factor), factor) for factor in downsamples]
    for name, flavour, picture, factor in [("0.dcm", "LABEL", label, 1)] * (label is not None) + pictures:
        data = _whole_slide_header(series, flavour, picture, tile, colours, mpp * factor)
        tiles = tiles_of(picture, tile, ())
        if data.file_meta.TransferSyntaxUID == uid.JPEG2000:
            frames = [jpeg_2000_tile(each, irreversible=colours == "YBR_ICT") for each in tiles]
        else:
            frames = [jpeg_tile(each, "rgb" if colours == "RGB" else "ycbcr", quality) for each in tiles]
        if order and factor == 1:
            frames, columns = [frames[number] for number in order], -(-picture.shape[1] // tile)
            data.DimensionOrganizationType = "TILED_SPARSE"
            data.PerFrameFunctionalGroupsSequence = [_position(*divmod(number, columns), tile) for number in order]
        data.NumberOfFrames = len(frames)
        if table == "extended":
            data.PixelData, data.ExtendedOffsetTable, data.ExtendedOffsetTableLengths = encaps.encapsulate_extended(
                frames
            )
        else:
            data.PixelData = encaps.encapsulate(frames, fragments, has_bot=table == "basic")
        data.save_as(folder / name, enforce_file_format=True)
    return folder / "1.dcm"


def jpeg_2000_tile(pixels, **options):
    return _saved(pixels, "JPEG2000", **{"no_jp2": True, "mct": 1, "irreversible": True} | options)


def halved_chroma_tile(pixels):
    """YCbCr 4:2:2, which no encoder at hand writes: three grey streams are woven into one, packet by packet."""
    luma, red, blue = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    streams = [jpeg_2000_tile(plane, mct=0, plt=True) for plane in (luma, blue[:, ::2], red[:, ::2])]
    body = b"".join(packet for trio in zip(*map(_packets, streams), strict=True) for packet in trio)
    size = struct.pack(">H", 47) + streams[0][6:40] + b"\x00\x03\x07\x01\x01\x07\x02\x01\x07\x02\x01"
    header = streams[0][:4] + size + streams[0][45 : streams[0].index(b"\xff\x90")]
    return header + struct.pack(">HHHIBBH", 0xFF90, 10, 0, 14 + len(body), 0, 1, 0xFF93) + body + b"\xff\xd9"


def _packets(stream):
    start = stream.index(b"\xff\x58")
    end = start + 2 + int.from_bytes(stream[start + 2 : start + 4])
    position, length = end + 2, 0
    for byte in stream[start + 5 : end]:
        length = length << 7 | byte & 0x7F
        if byte < 0x80:
            yield stream[position : position + length]
            position, length = position + length, 0


def _reduced(pixels, factor):
    return cv2.resize(pixels, (pixels.shape[1] // factor, len(pixels) // factor), interpolation=cv2.INTER_AREA)


def _saved(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _dataset(**values):
    data = Dataset()
    data.update(values)
    return data


def _position(row, col, tile):
    place = _dataset(
        ColumnPositionInTotalImagePixelMatrix=col * tile + 1, RowPositionInTotalImagePixelMatrix=row * tile + 1
    )
    return _dataset(PlanePositionSlideSequence=[place])


def _whole_slide_header(series, flavour, picture, tile, colours, mpp):
    measures = _dataset(PixelMeasuresSequence=[_dataset(PixelSpacing=[mpp / 1000] * 2)])
    data = _dataset(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage, SeriesInstanceUID=series,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[series, flavour, str(mpp)]),
        ImageType=["ORIGINAL", "PRIMARY", flavour, "NONE"], DimensionOrganizationType="TILED_FULL", Rows=tile,
        Columns=tile, TotalPixelMatrixRows=len(picture), TotalPixelMatrixColumns=picture.shape[1], SamplesPerPixel=3,
        PhotometricInterpretation=colours, PlanarConfiguration=0, BitsAllocated=8, BitsStored=8, HighBit=7,
        PixelRepresentation=0, SharedFunctionalGroupsSequence=[measures],
    )  # fmt: skip
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.JPEG2000 if colours in ("YBR_ICT", "YBR_RCT") else uid.JPEGBaseline8Bit
    return data
