import tracemalloc

import numpy as np
import openslide
import pytest

from tests.slides.synthetic import EOSIN, GLASS, write_slide


@pytest.fixture
def add_properties(monkeypatch):
    """Makes OpenSlide report properties that only formats we cannot write would have."""

    def add(extra):
        real = openslide.OpenSlide.properties.fget
        monkeypatch.setattr(openslide.OpenSlide, "properties", property(lambda slide: {**real(slide), **extra}))

    return add


@pytest.fixture
def stored_tiles_only(monkeypatch):
    """Without this, a broken fast path would pass by falling back on OpenSlide."""
    monkeypatch.delattr("slides.imaging.tiles.LevelTiles._through_openslide")


@pytest.fixture(scope="session")
def glass_with_a_square(tmp_path_factory):
    picture = np.full((5600, 3800, 3), GLASS[0], np.uint8)
    picture[5120:5376, 3200:3456] = EOSIN
    return write_slide(tmp_path_factory.mktemp("offset") / "a.svs", picture, downsamples=(1, 4))


@pytest.fixture
def offset_slide(glass_with_a_square, add_properties):
    """Scanned from (3000, 5000), with a 256 px square of tissue at (3200, 5120)."""
    bounds = {"x": 3000, "y": 5000, "width": 800, "height": 600}
    add_properties({f"openslide.bounds-{name}": str(value) for name, value in bounds.items()})
    return glass_with_a_square


@pytest.fixture
def peak_megabytes():
    """The most that Python and NumPy have held since the test began."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
