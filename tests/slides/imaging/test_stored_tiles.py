"""JPEG 2000, lossless TIFF, Philips, NDPI and DICOM, beside OpenSlide."""

import io
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from slides.imaging import jpeg2000
from slides.imaging.deepzoom import DeepZoom
from slides.imaging.grid import PatchGrid
from slides.imaging.patches import reading_mark
from slides.imaging.reader import Box, SlideError, SlideReader
from slides.imaging.stored_tiles import StoredTiles
from tests.slides.containers import halved_chroma_tile, jpeg_2000_tile, write_dicom, write_ndpi, write_philips
from tests.slides.imaging.test_deepzoom import decoded
from tests.slides.imaging.test_reader import PICTURE, difference, openslide_pixels
from tests.slides.synthetic import damage_tile, write_slide

SMALL = PICTURE[:352, :512].copy()
WHOLE = Box(0, 0, 512, 352)
TIFF = {"vendor": "generic-tiff", "tile": 128, "downsamples": (1, 4)}
JPEG_2000 = {"compression": "aperio_jp2000_rgb", "encode": jpeg_2000_tile, "tile": 240, "downsamples": (1,)}
YCBCR_2000 = JPEG_2000 | {"compression": "aperio_jp2000_ycbc"}


@pytest.fixture(autouse=True)
def small_ndpi_levels_too(monkeypatch):
    monkeypatch.setattr("slides.imaging.tiff_tiles.SMALL_NDPI_LEVEL", 0)


def full_chroma_tile(pixels):
    return jpeg_2000_tile(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]], mct=0)


def assert_levels_equal_openslide(path, tolerance=0):
    with SlideReader(path) as reader, openslide.OpenSlide(path) as slide:
        for index, size in enumerate(slide.level_dimensions):
            box = Box(0, 0, *slide.dimensions)
            ours = reader.read(box, size, reader.info.levels[index].downsample)
            assert cv2.absdiff(ours, openslide_pixels(path, box, index)).max() <= tolerance
        assert reader.unreadable_tiles == 0


@pytest.mark.parametrize(
    ("write", "options", "tolerance"),
    [
        (write_slide, TIFF | {"compression": "lzw", "absent": [(1, 1)]}, 0),
        (write_slide, TIFF | {"compression": "lzw", "predictor": True, "vendor": "aperio"}, 0),
        (write_slide, TIFF | {"compression": "deflate", "predictor": True}, 0),
        (write_slide, TIFF | {"compression": "packbits"}, 0),
        (write_slide, TIFF | {"compression": "zstd"}, 0),
        (write_slide, TIFF | {"compression": None}, 0),
        (write_slide, JPEG_2000, 0),
        (write_slide, YCBCR_2000 | {"encode": halved_chroma_tile}, 1),
        (write_slide, YCBCR_2000 | {"encode": full_chroma_tile}, 1),
        (write_philips, {"tile": 48}, 0),
        (write_ndpi, {}, 0),
        (write_ndpi, {"strip": 128, "subsampling": "4:2:2", "other_plane": 255 - SMALL}, 0),
        (write_dicom, {}, 0),
        (write_dicom, {"colours": "RGB", "tile": 100, "table": "none"}, 0),
        (write_dicom, {"table": "extended", "label": 255 - SMALL[:88, :128]}, 0),
        (write_dicom, {"colours": "YBR_ICT"}, 0),
        (write_dicom, {"colours": "YBR_RCT"}, 0),
    ],
)
def test_every_level_is_read_directly_and_equals_openslides(tmp_path, stored_tiles_only, write, options, tolerance):
    assert_levels_equal_openslide(write(tmp_path / "slide", SMALL, **options), tolerance)


@pytest.mark.parametrize(
    ("name", "box"),
    [
        ("aperio/tcga-cr-7395-01a-01-ts1.svs", Box(2000, 3000, 600, 700)),
        ("hamamatsu/test3-DAPI-2-(387).ndpi", Box(1024, 2048, 3200, 256)),
        ("dicom/camelyon/multi_frame_jpeg_camelyon_challenge_image.dcm", Box(0, 0, 1152, 700)),
        ("tiff/boxes.tiff", Box(0, 0, 300, 250)),
    ],
)
def test_real_files_are_read_directly_and_equal_openslides(shared, stored_tiles_only, name, box):
    path = shared / "data/slides" / name
    with SlideReader(path) as reader:
        for index, level in enumerate(reader.info.levels):
            if level.downsample_x == level.downsample_y == (factor := level.factor):
                ours = reader.read(box, (box.width // factor, box.height // factor), factor)
                np.testing.assert_array_equal(ours, openslide_pixels(path, box, index))


def write_odd_tiff(path, pixels, **options):
    tifffile.imwrite(path, pixels, tile=(128, 128), compression="lzw", metadata=None, **options)
    return path


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_odd_tiff(path, SMALL[..., 1]),
        lambda path: write_odd_tiff(path, SMALL * np.uint16(257)),
        lambda path: write_odd_tiff(path, SMALL.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        lambda path: write_odd_tiff(path, SMALL, extratags=[(274, "H", 1, 3)]),
        lambda path: write_odd_tiff(path, SMALL, photometric="ycbcr", subsampling=(1, 1)),
        lambda path: write_slide(path, SMALL, **JPEG_2000 | {"encode": halved_chroma_tile}),
        lambda path: write_slide(path, SMALL, **JPEG_2000 | {"encode": partial(jpeg_2000_tile, tile_size=(96, 96))}),
        lambda path: write_philips(path, SMALL, absent=[(1, 0)]),
        lambda path: write_dicom(path, SMALL, tile=128, order=[5, 0, 11, 2]),
        lambda path: write_dicom(path, SMALL, order=[3, 2, 1, 0]),
    ],
    ids=["grey", "16-bit", "planar", "turned", "ycbcr", "mislabelled", "retiled", "gaps", "sparse", "reordered"],
)
def test_unusual_layouts_equal_openslides(tmp_path, write):
    assert_levels_equal_openslide(write(tmp_path / "slide"))


@pytest.mark.parametrize("table", ["basic", "none"])
@pytest.mark.parametrize("colours", ["RGB", "YBR_ICT"])
def test_frames_in_several_items_are_left_to_openslide(tmp_path, table, colours):
    with SlideReader(write_dicom(tmp_path, SMALL, colours=colours, fragments=2, table=table)) as reader:
        stored = reader.plane(1).tiles.stored
        assert not any(stored.decode_into(1, 0, np.empty((side, side, 3), np.uint8)) for side in (256, 64))
        assert stored.as_jpeg(1, 0) is None
        assert not stored.is_wiped(1, 0)


def test_a_wrong_table_of_restarts_shows_no_wrong_pixels(tmp_path):
    path = write_ndpi(tmp_path / "a.ndpi", SMALL, downsamples=(1,))
    expected, data = openslide_pixels(path, WHOLE), bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        starts = np.frombuffer(data, "<u4", 44, tiff.pages.first.tags[65426].valueoffset)
    starts[9:13] = starts[10:14].copy()
    path.write_bytes(data)
    with SlideReader(path) as reader:
        assert not reader.plane(1).tiles.stored.decode_into(0, 1, np.empty((64, 512, 3), np.uint8))
        np.testing.assert_array_equal(reader.read(WHOLE, WHOLE[2:])[128:], expected[128:])


def test_a_page_that_is_no_level_is_never_shown(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for pixels, reduced in ((SMALL, 0), (255 - SMALL[::2, ::2], 0), (SMALL[::2, ::2], 1)):
            tiff.write(pixels, tile=(128, 128), subfiletype=reduced, compression="jpeg", metadata=None)
    assert_levels_equal_openslide(path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"irreversible": False},
        {"progression": "RPCL", "precinct_size": (64, 64), "quality_layers": [40, 10], "plt": True},
        {"progression": "RLCP", "quality_layers": [40, 10], "num_resolutions": 3},
    ],
)
def test_a_shortened_header_gives_openjpegs_own_reduction(options):
    data = jpeg_2000_tile(SMALL[:240, :240], **options)
    for halvings in range(1, 4):
        shortened, shrink, _ = jpeg2000._reduced(data, 2**halvings)
        reference = Image.open(io.BytesIO(data))
        reference.reduce = min(halvings, options.get("num_resolutions", 6) - 1)
        assert shrink == 2**reference.reduce
        np.testing.assert_array_equal(decoded(shortened), reference)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        (JPEG_2000, 1),
        (YCBCR_2000 | {"encode": halved_chroma_tile}, 1.5),
        (JPEG_2000 | {"encode": partial(jpeg_2000_tile, quality_layers=[40, 10])}, 0.01),
        (JPEG_2000 | {"encode": partial(jpeg_2000_tile, progression="CPRL")}, 0.01),
    ],
)
def test_reduced_jpeg_2000_is_near_the_area_average_and_in_place(tmp_path, stored_tiles_only, options, tolerance):
    path = write_slide(tmp_path / "a.svs", cv2.GaussianBlur(SMALL, (0, 0), 1), **options)
    full = openslide_pixels(path, WHOLE)
    with SlideReader(path) as reader:
        for shrink in (2, 4, 16):
            size = 512 // shrink, 352 // shrink
            error = difference(reader.read(WHOLE, size), cv2.resize(full, size, interpolation=cv2.INTER_AREA))
            assert error < tolerance * min(shrink / 2, 3)


def test_only_patches_that_differ_from_openslides_are_marked_for_fingerprints(tmp_path):
    def marks(width, **options):
        with SlideReader(write_slide(tmp_path / "a.svs", SMALL[:64, :width], **options)) as reader:
            return [reading_mark(reader, PatchGrid(np.zeros((1, 2), int), size, 256, 1)) for size in (256, 512, 1024)]

    assert marks(128, **JPEG_2000 | {"downsamples": (1, 4)}) == ["", "wavelet", ""]
    assert marks(127, compression="lzw", **TIFF) == ["", "", "whole pixels"]
    assert marks(128, compression="lzw", **TIFF) == marks(127, **TIFF) == ["", "", ""]


@pytest.mark.parametrize(
    ("options", "keep"),
    [(JPEG_2000 | {"tile": 128}, 0), (JPEG_2000 | {"tile": 128}, 60), (TIFF | {"compression": "lzw"}, 900)],
)
def test_a_damaged_tile_loses_only_itself(tmp_path, options, keep):
    path = write_slide(tmp_path / "a.tif", SMALL, **options)
    damage_tile(path, 2, 1, keep=keep)
    with SlideReader(path) as reader:
        for shrink in (2, 1):
            blank = (reader.read(WHOLE, (512 // shrink, 352 // shrink)) == 255).all(axis=2)
            assert cv2.boundingRect(blank.view(np.uint8)) == tuple(side // shrink for side in (256, 128, 128, 128))
        assert reader.unreadable_tiles == 1


@pytest.mark.parametrize("cut_short", [True, False])
def test_a_damaged_dicom_file_loses_only_that_frame(tmp_path, cut_short):
    path = write_dicom(tmp_path, SMALL)
    expected, data = openslide_pixels(path, WHOLE).copy(), bytearray(path.read_bytes())
    expected[256:, 256:] = 255
    if cut_short:
        del data[-2000:]
    else:
        data[data.index(b"\xe0\x7f\x10\x00OB") + 35] = 255  # The top byte of the fourth frame's offset.
    path.write_bytes(data)
    with SlideReader(path) as reader:
        np.testing.assert_array_equal(reader.read(WHOLE, WHOLE[2:]), expected)
        assert reader.unreadable_tiles == 1


def test_a_tile_that_claims_to_be_huge_is_not_decoded(tmp_path, peak_megabytes):
    def huge(pixels):
        data = jpeg_2000_tile(pixels)
        return data[:8] + struct.pack(">8I", *(30_000, 30_000, 0, 0) * 2) + data[40:]

    with SlideReader(write_slide(tmp_path / "a.svs", SMALL[:240, :240], **JPEG_2000 | {"encode": huge})) as reader:
        assert (reader.overview(2).pixels == 255).all()
    assert peak_megabytes() < 32


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_slide, JPEG_2000),
        (write_slide, YCBCR_2000 | {"encode": halved_chroma_tile}),
        (write_slide, TIFF | {"compression": "lzw", "predictor": True}),
        (write_ndpi, {"strip": 128}),
        (write_dicom, {"downsamples": (1,), "tile": 64}),
        (write_dicom, {"downsamples": (1,), "tile": 64, "colours": "YBR_ICT", "table": "none"}),
    ],
)
def test_scrambled_files_give_pixels_or_a_clear_error(tmp_path, peak_megabytes, write, options):
    path, rng = write(tmp_path / "slide", SMALL[:128, :256], **options), np.random.default_rng(0)
    whole, read = np.fromfile(path, np.uint8), 0
    for _ in range(300):
        data = whole.copy()
        for place in (rng.integers(1200), rng.integers(len(data)), -rng.integers(600)):
            data[place] = rng.choice([0, 1, 255, rng.integers(256)])
        data.tofile(path)
        with suppress(SlideError), SlideReader(path) as reader:
            for size in ((256, 128), (64, 32)):
                assert reader.read(Box(0, 0, 256, 128), size).shape[1::-1] == size
            read += 1
    assert read > 100
    assert peak_megabytes() < 256


def test_dicom_frames_are_sent_as_they_are_stored(tmp_path):
    path = write_dicom(tmp_path, SMALL, colours="RGB")
    shutil.copy(path, tmp_path / "copy.dcm")
    with SlideReader(tmp_path / "4.dcm") as reader:
        jpeg = DeepZoom(reader).tile(9, 1, 0)
    assert jpeg[-2000:] in path.read_bytes()
    np.testing.assert_array_equal(decoded(jpeg), openslide_pixels(path, Box(256, 0, 256, 256)))


def test_viewer_tiles_side_by_side_decode_their_strips_once(tmp_path, monkeypatch):
    calls, decode_into = [], StoredTiles.decode_into
    monkeypatch.setattr(StoredTiles, "decode_into", lambda *args: calls.append(args[1:3]) or decode_into(*args))
    for picture in (PICTURE[:256, :1024], 255 - PICTURE[:256, :1024]):  # The second must not get the first's tiles.
        with SlideReader(write_ndpi(tmp_path / "a.ndpi", picture, strip=1024)) as reader, ThreadPoolExecutor(4) as pool:
            tiles = pool.map(lambda col: decoded(DeepZoom(reader).tile(10, col, 0)), range(4))
            assert difference(np.hstack(list(tiles)), picture) < 4
    assert sorted(calls) == sorted([(0, 0), (0, 1), (0, 2), (0, 3)] * 2)
