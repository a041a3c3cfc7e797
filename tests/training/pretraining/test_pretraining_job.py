import re

import cv2
import numpy as np
import pytest
import timm
import torch
from click.testing import CliRunner
from playwright.sync_api import expect
from safetensors.torch import load_file

from coverslip.commands.pretrain import command
from tests.factories import make_slide
from tests.slides.synthetic import tissue_picture
from tests.training.cohorts import fill, start
from tests.training.learning.conftest import one_thread  # noqa: F401
from training.encoders.registry import Entry
from training.learning.augmentation import normalised, to_images
from training.learning.extraction import Encoder
from training.learning.patch_stream import PatchStream
from training.learning.simsiam_settings import SimSiamSettings
from training.methods_text import methods_text
from training.pretraining.launching import launch
from training.pretraining.planning import Proposal, plan
from training.pretraining.running import patches_of

pytestmark = pytest.mark.usefixtures("one_thread")

TINY = {"slides_per_class": 1, "patch_px": 32, "patches_per_slide": 8, "epochs": 1, "batch_size": 16}


def pretrain(task, work_off, check=True, sites=(), **settings):
    run = launch(plan(Proposal(task, "quick", TINY | settings, sites=sites), None), None)
    work_off(check)
    run.refresh_from_db()
    return run


def cases_of(run):
    return {row.case_name for row in run.drawn if not row.held_out}


def test_an_experiment_never_tests_the_cases_that_its_encoder_or_that_encoders_start_saw(cohort, folder, work_off):
    task = fill(cohort, folder, 16)
    first = pretrain(task, work_off, sites=["North"])
    second = pretrain(task, work_off, sites=["South"], start=first.encoder.title)
    seen = cases_of(first) | cases_of(second)
    assert len(seen) == 4
    assert set(Entry.of(second.encoder).seen_cases.values()) == seen
    assert set(second.encoder.seen_digests) == {slide.digest for slide in cohort.slides.filter(case__name__in=seen)}
    assert not seen & {row.case_name for row in second.drawn if row.held_out}
    assert second.outcome["neighbours"]["slides"] == 10
    assert not second.kept_folder.exists()

    experiment = start(task, encoder=second.encoder.key)
    work_off()
    for fold in experiment.folds.all():
        assert seen <= set(fold.train)
    tested = experiment.folds.filter(predictions__tested=True).values_list("predictions__case_name", flat=True)
    assert set(tested) == set(cohort.cases.values_list("name", flat=True)) - seen
    experiment.refresh_from_db()
    told = "It had been trained by SimSiam on 16 patches of 2 slides, starting from SimSiam ResNet-18 · North."
    assert told in " ".join(methods_text(experiment))


def test_no_patch_shows_a_pen_stroke(cohort, folder):
    marked = cv2.line(tissue_picture(512, 256, cover=2), (100, 0), (140, 256), (30, 130, 70), 30)
    slide = make_slide(cohort, folder, "marked", pixels=marked, mpp=4)
    assert patches_of(slide, SimSiamSettings(mpp=4)).grid.coords.tolist() == [[256, 0]]


def test_after_small_patches_the_encoder_is_fitted_to_the_large_ones_that_it_will_read(cohort, folder, work_off):
    run = pretrain(fill(cohort, folder, 6), work_off, sites=["North"])
    slides = [patches_of(slide, SimSiamSettings()) for slide in cohort.slides.filter(case__name__in=cases_of(run))]
    [batch] = PatchStream(slides, 4).in_order()
    preset = Entry.of(run.encoder).preset
    network = timm.create_model("resnet18", num_classes=0)
    network.load_state_dict(load_file(preset.weights_path))
    with torch.no_grad():
        expected = network.train()(normalised(to_images(batch.pixels), preset.mean, preset.std, torch.float32))
    torch.testing.assert_close(Encoder.load(preset).encode(batch.pixels).float().cpu(), expected, rtol=0.05, atol=0.05)
    assert run.outcome["neighbours"]["patches"] == 2 * 4


def test_a_resnet50_gives_the_papers_1024_features(cohort, folder, work_off):
    run = pretrain(fill(cohort, folder, 6), work_off, sites=["North"], backbone="resnet50", start="scratch")
    preset = Entry.of(run.encoder).preset
    features = Encoder.load(preset).encode(torch.from_numpy(tissue_picture(256, 256))[None])
    assert (preset.width, preset.mpp, features.shape) == (1024, 0.5, (1, 1024))
    assert features.isfinite().all()


def test_a_collapse_is_explained_and_adds_no_encoder(cohort, folder, work_off, member, signed_in):
    tile = tissue_picture(32, 32, cover=2)
    for number in range(3):
        make_slide(cohort, folder, f"{number}", pixels=np.tile(tile, (8, 8 * (number + 1), 1)))
    run = pretrain(cohort.tasks.get(), work_off, False, start="scratch", patches_per_slide=16)
    assert (run.collapsed, run.job.state, cohort.encoders.count()) == (True, "failed", 0)
    page = signed_in(member("researcher")).get(f"/pretraining/{run.pk}/").text
    assert "nearly the same embedding" in page
    assert "Resume" not in page


def test_the_command_shows_the_draw(cohort, folder, monkeypatch):
    fill(cohort, folder, 8)
    monkeypatch.setattr("coverslip.commands.pretrain.start", lambda: None)
    words = "lung --task diagnosis --preset quick --site north --set slides-per-class=1 --dry-run"
    assert "North, tumour: 1 drawn, 1 left for testing" in CliRunner().invoke(command, words).output
    assert not cohort.pretrainings.exists()


@pytest.mark.thorough
def test_from_the_form_to_a_listed_encoder(open_page, cohort, folder, member):
    fill(cohort, folder, 8)
    page = open_page(member("researcher"))
    page.goto(f"/cohorts/{cohort.pk}/encoders/")
    page.get_by_role("link", name="Train with SimSiam").click()
    page.get_by_role("link", name="Train an encoder").click()
    expect(page.locator("[data-refused]")).to_contain_text("can give only 2 of 5", timeout=30_000)
    page.get_by_label("Preset").select_option("quick")
    expect(page.get_by_label("Backbone")).to_have_value("resnet18", timeout=30_000)
    page.get_by_label("Slides per class").fill("1")
    page.get_by_label("Epochs").fill("1")
    expect(page.locator("#preview")).to_contain_text("Left to test", timeout=30_000)
    page.get_by_role("button", name="Preview on these slides").click()
    expect(page.locator(".views img")).to_have_count(24, timeout=120_000)
    expect(page.locator(".views figcaption").nth(1)).to_have_text(re.compile("RGB|HSV|HED"))
    page.get_by_role("button", name="Launch").click()
    expect(page.get_by_role("heading", name="Nearest-neighbour accuracy")).to_be_visible(timeout=180_000)
    expect(page.locator("#spread .scatterlayer .trace")).to_have_count(1, timeout=30_000)
    page.get_by_role("link", name="Use in an experiment").click()
    expect(page.get_by_label("Encoder", exact=True)).to_have_value(cohort.encoders.get().key)
