from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from slides.imaging.reader import Box, SlideError, SlideReader
from slides.imaging.writing import write_pyramid
from tests.slides.synthetic import EOSIN, damage_tile, tissue_picture, write_flat_giant, write_slide

PICTURE = tissue_picture(1100, 900, cover=2)
LOSSLESS = {"vendor": "generic-tiff", "compression": "deflate"}


def openslide_pixels(path, box, level=0):
    with openslide.OpenSlide(path) as slide:
        scale = slide.level_downsamples[level]
        region = slide.read_region(box[:2], level, (round(box.width / scale), round(box.height / scale)))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB"))


def difference(ours, theirs):
    return np.abs(ours.astype(int) - theirs).mean()


def assert_reads_like_openslide(path):
    rng = np.random.default_rng(0)
    with SlideReader(path) as reader:
        whole = Box(-20, -30, reader.info.width + 300, reader.info.height + 70)
        for box in [whole, *(Box(*rng.integers(1, 800, 4).tolist()) for _ in range(4))]:
            np.testing.assert_array_equal(reader.read(box, box[2:]), openslide_pixels(path, box))
        assert reader.unreadable_tiles == 0


@pytest.mark.parametrize("vendor", ["aperio", "generic-tiff"])
@pytest.mark.parametrize("tile", [240, 256])
@pytest.mark.parametrize("colour", ["rgb", "ycbcr"])
def test_stored_tiles_equal_openslide(tmp_path, stored_tiles_only, colour, tile, vendor):
    path = write_slide(tmp_path / "a.tif", PICTURE, tile=tile, colour=colour, vendor=vendor, absent=[(1, 2), (4, 3)])
    assert_reads_like_openslide(path)


@pytest.mark.parametrize(
    "name", ["aperio/CMU-1-Small-Region.svs", "aperio/small.svs", "tiff/CMU-1-Small-Region.jpeg.tiff"]
)
def test_real_jpeg_slides_equal_openslide(shared, stored_tiles_only, name):
    assert_reads_like_openslide(shared / "data/slides" / name)


@pytest.mark.parametrize(
    "name", ["tiff/boxes.tiff", "dicom/highdicom/sm_image.dcm", "hamamatsu/test3-DAPI-2-(387).ndpi"]
)
def test_other_real_formats_equal_openslide(shared, name):
    path, box = shared / "data/slides" / name, Box(10, 20, 600, 500)
    with SlideReader(path) as reader:
        np.testing.assert_array_equal(reader.read(box, box[2:]), openslide_pixels(path, box))


def test_stored_level_equals_openslide(tmp_path, stored_tiles_only):
    path, box = write_slide(tmp_path / "a.svs", PICTURE, downsamples=(1, 4)), Box(40, 80, 1200, 900)
    with SlideReader(path) as reader:
        np.testing.assert_array_equal(reader.read(box, (300, 225)), openslide_pixels(path, box, level=1))


@pytest.mark.parametrize("options", [{"colour": "rgb"}, {"colour": "ycbcr", "tile": 240}, LOSSLESS])
@pytest.mark.parametrize("downsample", [2, 3, 4, 8, 16, 48])
def test_reduced_reads_are_area_averages(tmp_path, options, downsample):
    path = write_slide(tmp_path / "a.tif", PICTURE[:768, :960], downsamples=(1,), **options)
    box, size = Box(0, 0, 960, 768), (960 // downsample, 768 // downsample)
    expected = cv2.resize(openslide_pixels(path, box), size, interpolation=cv2.INTER_AREA)
    with SlideReader(path) as reader:
        assert difference(reader.read(box, size), expected) < (1.5 if downsample % 3 else 3)


def test_tile_padding_never_shows_in_an_overview(tmp_path):
    path = write_slide(tmp_path / "a.svs", np.full((518, 518, 3), EOSIN, np.uint8), downsamples=(1,), quality=100)
    with SlideReader(path) as reader:
        assert np.abs(reader.overview(8).pixels.astype(int) - EOSIN).max() <= 2


@pytest.mark.parametrize(("stated", "mpp"), [(None, None), (352.8, None), (1000, None), (0.00499, None), (0.25, 0.25)])
def test_scale_is_kept_only_when_plausible(tmp_path, stated, mpp):
    with SlideReader(write_slide(tmp_path / "a.tif", PICTURE[:64], mpp=stated, vendor="generic-tiff")) as reader:
        assert reader.info.mpp == pytest.approx(mpp)
        assert reader.info.reported_mpp == pytest.approx(stated)


def test_scale_is_not_guessed_from_the_objective(tmp_path):
    with SlideReader(write_slide(tmp_path / "a.svs", PICTURE[:64], mpp=None, description="AppMag = 20")) as reader:
        assert reader.info.mpp is None


def test_overview_covers_the_bounds_in_the_frame_of_the_glass(offset_slide):
    with SlideReader(offset_slide) as reader:
        pixels, box = reader.overview(8)
    assert box == reader.info.bounds == (3000, 5000, 800, 600)
    rows, cols = np.nonzero(pixels[..., 1] < 200)
    assert (box.x + cols.min() * 8, box.y + rows.min() * 8, cols.max() - cols.min() + 1) == (3200, 5120, 32)


def test_transparent_and_outside_pixels_are_background(tmp_path):
    rgba = np.zeros((600, 600, 4), np.uint8)
    rgba[300:568, 332:] = (*EOSIN, 255)
    with SlideReader(write_slide(tmp_path / "a.tif", rgba, downsamples=(1, 4), **LOSSLESS)) as reader:
        over_the_edge = reader.read(Box(500, 500, 256, 256), (256, 256))
        for pixels in (over_the_edge, reader.overview(4).pixels, reader.read(Box(0, 0, 600, 600), (300, 300))):
            assert {tuple(colour) for colour in pixels.reshape(-1, 3).tolist()} == {EOSIN, (255, 255, 255)}


def test_background_is_the_slides_own(tmp_path, add_properties):
    add_properties({"openslide.background-color": "F0E0D0"})
    with SlideReader(write_slide(tmp_path / "a.svs", PICTURE[:512, :512], absent=[(1, 1)])) as reader:
        assert (reader.read(Box(256, 256, 400, 400), (200, 200)) == (0xF0, 0xE0, 0xD0)).all()


@pytest.mark.parametrize("downsample", [4, 16, 25])
def test_uneven_levels_keep_the_far_corner_in_place(tmp_path, downsample):
    picture = np.full((3001, 4099, 3), 255, np.uint8)
    picture[2880:2960, 3980:4060] = 0
    with SlideReader(write_slide(tmp_path / "a.svs", picture)) as reader:
        assert reader.info.level_for(4) == 1
        assert (reader.info.levels[1].downsample_x, reader.info.levels[1].downsample_y) == (4099 / 1024, 3001 / 750)
        pixels, box = reader.overview(downsample)
    rows, cols = np.nonzero(pixels[..., 0] < 128)
    assert (cols.mean() + 0.5) * box.width / pixels.shape[1] == pytest.approx(4020, abs=downsample / 2)
    assert (rows.mean() + 0.5) * box.height / pixels.shape[0] == pytest.approx(2920, abs=downsample / 2)


@pytest.mark.parametrize(("options", "keep"), [({}, 0), ({}, 2000), (LOSSLESS, 0)])
def test_a_damaged_tile_loses_only_itself_among_threads(tmp_path, options, keep):
    path, box = write_slide(tmp_path / "a.tif", PICTURE, **options), Box(0, 0, 1100, 900)
    expected = openslide_pixels(path, box).copy()
    expected[256:512, 512:768] = 255
    damage_tile(path, 2, 1, keep=keep)
    with SlideReader(path) as reader, ThreadPoolExecutor(4) as threads:
        for pixels in threads.map(lambda _: reader.read(box, box[2:]), range(6)):
            np.testing.assert_array_equal(pixels, expected)
        assert reader.unreadable_tiles == 1


def test_a_damaged_tile_on_an_uneven_level_spares_its_neighbours(tmp_path):
    path = write_slide(tmp_path / "a.tif", PICTURE[:899, :1099], tile=128, downsamples=(1, 2, 8), **LOSSLESS)
    damage_tile(path, 2, 2, level=1)
    with SlideReader(path) as reader:
        assert (reader.overview(2).pixels == 255).all(axis=2).sum() == 128 * 128
        assert reader.unreadable_tiles == 1


def test_a_giant_is_known_from_its_header_and_overviewed_in_little_memory(tmp_path, peak_megabytes):
    with SlideReader(write_flat_giant(tmp_path / "a.tif")) as reader:
        assert reader.info.needs_pyramid
        pixels = reader.overview(64).pixels
    assert pixels.shape == (625, 625, 3)
    assert difference(pixels, EOSIN) < 2
    assert peak_megabytes() < 64


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "not a slide"),
        (lambda path: tifffile.imwrite(path, PICTURE, rowsperstrip=16), "not a slide"),
        (lambda path: path.write_bytes(write_slide(path, PICTURE).read_bytes()[:5000]), "export it again"),
    ],
)
def test_a_file_that_will_not_open_names_the_cause(tmp_path, make, cause):
    make(tmp_path / "a.svs")
    with pytest.raises(SlideError, match=cause):
        SlideReader(tmp_path / "a.svs")


@pytest.mark.parametrize(("tag", "cause"), [("ImageLength", "damaged"), ("TileWidth", "smaller tiles")])
def test_an_absurd_header_is_refused_before_any_decoding(tmp_path, tag, cause):
    path = write_slide(tmp_path / "a.svs", PICTURE[:300], downsamples=(1, 4))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[1].tags[tag].overwrite(2**20)
    with pytest.raises(SlideError, match=cause):
        SlideReader(path)


def test_a_closed_slide_and_an_empty_region_are_refused(tmp_path):
    with SlideReader(write_slide(tmp_path / "a.svs", PICTURE[:64])) as reader, pytest.raises(SlideError, match="empty"):
        reader.read(Box(0, 0, 0, 5), (5, 5))
    with pytest.raises(SlideError, match="closed"):
        reader.overview(4)


def test_associated_images(shared):
    with SlideReader(shared / "data/slides/aperio/CMU-1-Small-Region.svs") as reader:
        assert reader.associated_image("label").shape == (463, 387, 3)
        assert reader.associated_image("barcode") is None


def test_written_pyramid_opens_in_openslide(tmp_path):
    write_pyramid(tmp_path / "é.tif", PICTURE, 0.4, description="synthétique")
    with openslide.OpenSlide(tmp_path / "é.tif") as slide:
        assert slide.level_dimensions == ((1100, 900), (550, 450), (275, 225), (137, 112))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.4)
        assert slide.properties["openslide.comment"] == "synthétique"
    assert difference(openslide_pixels(tmp_path / "é.tif", Box(0, 0, 1100, 900)), PICTURE) < 4
