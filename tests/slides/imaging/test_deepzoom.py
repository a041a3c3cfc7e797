import base64
import io
import shutil
import struct

import imagecodecs
import numpy as np
import openslide
import pytest
from openslide.deepzoom import DeepZoomGenerator
from PIL import Image, ImageCms
from playwright.sync_api import sync_playwright

from slides.imaging.colour import is_srgb, to_srgb
from slides.imaging.deepzoom import DeepZoom, region_jpeg, thumbnail_jpeg
from slides.imaging.reader import Box, SlideError, SlideReader
from tests.slides import synthetic
from tests.slides.imaging.test_reader import LOSSLESS, PICTURE, difference, openslide_pixels
from tests.slides.synthetic import EOSIN, damage_tile, write_flat_giant, write_slide

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


def decoded(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)))


@pytest.mark.parametrize("options", [{}, {"tile": 240, "colour": "ycbcr"}, {"downsamples": (1, 3)}, LOSSLESS])
def test_every_tile_matches_openslides_generator(tmp_path, options):
    smooth = np.asarray(Image.fromarray(PICTURE[:90, :110]).resize((1283, 1025), Image.Resampling.BICUBIC))
    path = write_slide(tmp_path / "a.tif", smooth, **options)
    with SlideReader(path) as reader, openslide.OpenSlide(path) as slide:
        zoom = DeepZoom(reader)
        reference = DeepZoomGenerator(slide, zoom.tile_size, overlap=0)
        assert (zoom.tile_size, zoom.max_level) == (options.get("tile", 256), reference.level_count - 1)
        for level, (columns, rows) in enumerate(reference.level_tiles):
            for col, row in np.ndindex(columns, rows):
                tile = decoded(zoom.tile(level, col, row))
                assert tile.shape[1::-1] == reference.get_tile_dimensions(level, (col, row))
                if min(tile.shape[:2]) > 128:
                    assert difference(tile, reference.get_tile(level, (col, row)).resize(tile.shape[1::-1])) < 6
        assert difference(decoded(zoom.tile(0, 0, 0)), smooth.mean(axis=(0, 1))) < 12
        for outside in [(-1, 0, 0), (12, 0, 0), (11, -1, 0), (11, 0, 5), (0, 1, 0)]:
            with pytest.raises(IndexError):
                zoom.tile(*outside)


def test_chromium_shows_stored_tiles_in_their_own_colours(tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    draw = """async (data) => {
        const image = new Image();
        image.src = "data:image/jpeg;base64," + data;
        await image.decode();
        const canvas = new OffscreenCanvas(256, 256).getContext("2d");
        canvas.drawImage(image, 0, 0);
        return canvas.getImageData(0, 0, 64, 64).data.join();
    }"""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        for colour in ("rgb", "ycbcr"):
            path = write_slide(tmp_path / f"{colour}.svs", PICTURE, colour=colour)
            with SlideReader(path) as reader:
                jpeg = DeepZoom(reader).tile(11, 1, 1)
            assert jpeg[-2000:] in path.read_bytes()
            shown = np.array(page.evaluate(draw, base64.b64encode(jpeg).decode()).split(","), int).reshape(64, 64, 4)
            assert difference(shown[..., :3], openslide_pixels(path, Box(256, 256, 64, 64))) < 1


def test_stored_tiles_are_sent_without_metadata(tmp_path, monkeypatch):
    def segment(marker):
        return struct.pack(">BBH", 0xFF, marker, 11) + b"GBM_case1"

    def labelled_jpeg(tile, colour, quality):
        data = imagecodecs.jpeg8_encode(tile, level=quality, subsampling="420")
        data = data.replace(b"\xff\xda", segment(0xFE) + b"\xff\xda", 1)
        return data[:2] + segment(0xE1) + data[2:] + b"GBM_case1"

    monkeypatch.setattr(synthetic, "jpeg_tile", labelled_jpeg)
    path = write_slide(tmp_path / "GBM_case1.svs", PICTURE, colour="ycbcr", description="GBM_case1", icc=SRGB)
    with SlideReader(path) as reader:
        pictures = [DeepZoom(reader).tile(level, 0, 0) for level in (11, 10, 9, 3)] + [thumbnail_jpeg(reader, 99)]
    np.testing.assert_array_equal(decoded(pictures[0]), openslide_pixels(path, Box(0, 0, 256, 256)))
    assert not any(b"GBM" in jpeg or b"ICC_PROFILE" in jpeg for jpeg in pictures)


@pytest.mark.parametrize("keep", [0, 2000])
def test_a_damaged_tile_is_blank_and_the_next_is_not(tmp_path, keep):
    path = write_slide(tmp_path / "a.svs", PICTURE)
    damage_tile(path, 1, 1, keep=keep)
    with SlideReader(path) as reader:
        zoom = DeepZoom(reader)
        assert (decoded(zoom.tile(11, 1, 1)) == 255).all()
        assert difference(decoded(zoom.tile(11, 2, 1)), PICTURE[256:512, 512:768]) < 3
        assert reader.unreadable_tiles == 1


def test_all_displays_follow_the_profile_and_models_do_not(tmp_path):
    flat, box = np.full((1024, 1024, 3), EOSIN, np.uint8), Box(0, 0, 256, 256)
    with SlideReader(write_slide(tmp_path / "a.svs", flat, icc=RED_FOR_BLUE)) as reader:
        assert reader.icc_profile == RED_FOR_BLUE
        tiles = [DeepZoom(reader).tile(level, 0, 0) for level in (10, 9, 8, 2)]
        for jpeg in [*tiles, thumbnail_jpeg(reader, 100), region_jpeg(reader, box, (64, 64))]:
            assert difference(decoded(jpeg), EOSIN[::-1]) < 2
        raw = reader.read(box, (256, 256))
        assert difference(to_srgb(reader, raw), EOSIN[::-1]) < 2
        assert difference(raw, EOSIN) < 2


def test_the_colour_table_gives_the_profiles_colour_for_an_input_within_one_level(tmp_path):
    profile = imagecodecs.cms_profile("adobergb")
    colours = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    with SlideReader(write_slide(tmp_path / "a.svs", PICTURE[:64], icc=profile)) as reader:
        shown = to_srgb(reader, colours)
        assert to_srgb(reader, np.full((1, 1, 3), 255, np.uint8)).min() == 255
    transform = ImageCms.buildTransform(io.BytesIO(profile), io.BytesIO(SRGB), "RGB", "RGB")
    exact, tabled = (transform.apply(Image.fromarray(each)) for each in (colours, colours & 0xFE | colours >> 7))
    assert np.abs(shown.astype(int) - tabled).max() <= 1
    assert difference(shown, exact) < 1 < difference(shown, colours)


@pytest.mark.parametrize("profile", [None, SRGB, b"not a profile"], ids=["none", "sRGB", "broken"])
def test_nothing_is_converted_without_need(tmp_path, profile):
    with SlideReader(write_slide(tmp_path / "a.svs", PICTURE[:64], icc=profile)) as reader:
        assert is_srgb(reader)
        assert to_srgb(reader, PICTURE) is PICTURE


def test_thumbnail_shows_the_bounds_and_tiles_the_whole_glass(offset_slide):
    with SlideReader(offset_slide) as reader:
        thumbnail, zoom = decoded(thumbnail_jpeg(reader, 200)), DeepZoom(reader)
        assert (thumbnail.shape, zoom.width, zoom.height) == ((150, 200, 3), 3800, 5600)
        assert difference(thumbnail[34:90, 54:110], EOSIN) < 3
        assert difference(decoded(zoom.tile(zoom.max_level, 12, 20))[:, 128:], EOSIN) < 3


def test_requests_that_would_decode_a_giant_are_refused(tmp_path):
    with SlideReader(write_flat_giant(tmp_path / "a.tif", tile=512)) as reader:
        zoom = DeepZoom(reader)
        assert difference(decoded(zoom.tile(zoom.max_level - 1, 3, 3)), EOSIN) < 2
        for request in (lambda: zoom.tile(0, 0, 0), lambda: zoom.tile(11, 0, 0), lambda: thumbnail_jpeg(reader, 256)):
            with pytest.raises(SlideError, match="pyramid"):
                request()
        with pytest.raises(SlideError, match="4096"):
            region_jpeg(reader, Box(0, 0, 9, 9), (50_000, 50_000))
