"""A real glioma on the screen. Its tumour is right frontal."""

import io

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from cases.models import Case
from mri.preprocessing_job import preprocess_cohort
from tests.experiments import simulated_experiment, simulated_task
from tests.mri.factories import add_scan
from tests.processes import eventually
from tests.training.scan_opinions import add_scan_opinion

ON_VIEWER = "async () => {{ const {{ viewer }} = await import('/static/js/scans/page.js'); return {}; }}"
NO_WEBGL = """const plain = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind) { return kind === "2d" ? plain.call(this, kind) : null; };"""


def miniature(path):
    """At half size, which preprocesses in a moment, and stored mirrored and with its axes swapped."""
    image = sitk.ReadImage(path)[::2, ::2, ::2]
    image.SetSpacing((1, 1, 1))
    return sitk.DICOMOrient(image, "SRA")


def panes_of(page, hide):
    """The axial, coronal and sagittal panes' pixels, from one screenshot."""
    shot = page.screenshot(style=f"{hide}, .scan-title, .scan-place {{ visibility: hidden }}")
    pixels = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)
    boxes = (
        {side: round(at) for side, at in pane.bounding_box().items()} for pane in page.locator(".scan-plane").all()
    )
    return [pixels[b["y"] + 2 : b["y"] + b["height"] - 2, b["x"] + 2 : b["x"] + b["width"] - 2] for b in boxes]


def box_of(chosen):
    """Top, left, bottom and right."""
    return np.concatenate([np.argwhere(chosen).min(0), np.argwhere(chosen).max(0)])


def axial_as_radiologists_read(path, place):
    """By nibabel alone: the nose at the top, and the patient's right on the left."""
    ras = nibabel.as_closest_canonical(nibabel.load(path))
    level = round(nibabel.affines.apply_affine(np.linalg.inv(ras.affine), place)[2])
    return ras.get_fdata()[::-1, ::-1, level].T


def likeness(shown, reference):
    def fitted(pixels, brain):
        top, left, bottom, right = box_of(brain)
        return np.ravel(Image.fromarray(pixels[top : bottom + 1, left : right + 1].astype(np.float32)).resize((48, 48)))

    return np.corrcoef(fitted(shown, shown > 20), fitted(reference, reference != 0))[0, 1]


def nearest_marks(page, number, chosen):
    """The letters on the screen that are nearest to these pixels, across and then up."""
    pane = page.locator(".scan-plane").nth(number)
    origin, (down, across) = pane.bounding_box(), np.argwhere(chosen).mean(0)
    marks = {mark.inner_text(): mark.bounding_box() for mark in pane.locator("b").all()}
    letters = list(marks)
    return min(letters[:2], key=lambda letter: abs(marks[letter]["x"] - origin["x"] - across)) + min(
        letters[2:], key=lambda letter: abs(marks[letter]["y"] - origin["y"] - down)
    )


@pytest.mark.no_worker
def test_a_real_tumour_and_its_overlays_are_on_the_patients_right(shared, cohort, member, work_off, open_page):
    t1gd, labels = (
        miniature(shared / f"data/mri/glioma-preprocessed/{name}.nii.gz") for name in ("t1gd", "tumour_labels")
    )
    experiment, case = simulated_experiment(simulated_task(cohort, cases=8), folds=2), Case.objects.first()
    add_scan(case, "tumour-mask", labels > 0)
    # The map is the tumour itself, so it has sharp edges.
    add_scan_opinion(experiment, scan := add_scan(case, "T1Gd", t1gd), sitk.Cast(labels > 0, sitk.sitkFloat32))
    preprocess_cohort(cohort, user := member("pathologist"))
    work_off()
    page = open_page(user)
    page.set_viewport_size({"width": 1100, "height": 640})
    page.goto(address := f"/cases/{case.pk}/?opinion=e{experiment.pk}")
    page.wait_for_selector(".viewer[data-open]")
    assert "never trained on this case" in page.inner_text("#scan-opinions")

    heat = [(pane[..., 0] - pane[..., 2] > 60) for pane in panes_of(page, ".scan-plane > *")]
    assert [nearest_marks(page, number, each) for number, each in enumerate(heat)] == ["RA", "RS", "AS"]
    outlines = [(pane[..., 2] - pane[..., 0] > 100) for pane in panes_of(page, "[data-part=slices], .scan-plane b")]
    for painted, outlined in zip(heat, outlines, strict=True):  # NiiVue draws the one, and the page the other
        np.testing.assert_allclose(box_of(painted), box_of(outlined), atol=5)

    page.keyboard.press("o")
    eventually(lambda: "layer=none" in page.evaluate("location.search"))
    x, y, z = page.evaluate(ON_VIEWER.format("viewer.place"))
    axial, reference = panes_of(page, ".scan-plane > *")[0], axial_as_radiologists_read(scan.path, (x, y, z))
    assert np.ptp(axial, axis=2).max() == 0
    as_read, mirrored = (likeness(axial[..., 0], each) for each in (reference, reference[:, ::-1]))
    assert as_read > 0.95 and 1 - as_read < (1 - mirrored) / 2  # a brain is much like its own mirror image

    page.get_by_label("Level").fill("-500")
    page.get_by_label("Width").fill("20")
    eventually(lambda: (panes_of(page, ".scan-plane > *")[0][axial > 60] > 200).mean() > 0.95)
    page.locator(".scan-plane").first.hover()
    page.mouse.wheel(0, -100)
    eventually(lambda: page.evaluate(ON_VIEWER.format("viewer.place")) == [x, y, z + 1])
    page.locator(".scan-plane").first.click(position={"x": 300, "y": 400})
    moved = page.evaluate(ON_VIEWER.format("viewer.place"))
    assert moved[0] < x and moved[1] < y and moved[2] == z + 1  # to the patient's left, and backwards
    for key in ("ArrowLeft", "ArrowUp"):  # to the sagittal plane, and one slice to the patient's right
        page.keyboard.press(key)
    assert page.evaluate(ON_VIEWER.format("viewer.place")) == [moved[0] + 1, *moved[1:]]
    assert "Sagittal" in page.inner_text(".scan-plane[data-current]")

    page.add_init_script(NO_WEBGL)
    page.goto(address)
    page.get_by_text("Scans need WebGL 2").wait_for()
    page.get_by_text("never trained on this case").wait_for()
