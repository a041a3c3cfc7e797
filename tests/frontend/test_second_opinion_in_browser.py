import re

from playwright.sync_api import expect

from tests.frontend.inspecting import Inspector
from tests.frontend.uploading import pad_to_several_pieces, upload_with_interruptions
from tests.processes import eventually
from tests.slides.synthetic import write_slide
from tests.training.cohorts import fill, picture, start
from training.published.models import Consultation, Diagnosis, PublishedModel

PATIENCE = {"timeout": 120_000}


def pages_printed(page, paper):
    return len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper)))


def test_from_publishing_through_an_interrupted_upload_to_a_printed_report(
    transactional_db, cohort, folder, member, work_off, request, tmp_path
):
    experiment = start(fill(cohort, folder), epochs=15, learning_rate=0.003)
    work_off()
    open_page = request.getfixturevalue("open_page")  # and with it the server and its worker

    page = open_page(member("researcher"))
    page.goto(f"/cohorts/{cohort.pk}/second-opinion/")
    page.get_by_role("link", name="Publish").click()
    page.get_by_label("Name").fill("Dots <b>")
    page.get_by_label("Intended use").fill("Synthetic slides only.")
    page.get_by_role("button", name="Publish").click()
    expect(page.locator("#data")).to_contain_text("North", **PATIENCE)
    assert PublishedModel.objects.get().experiment == experiment

    scan = write_slide(tmp_path / "Biopsy 7.svs", picture("biopsy", tumour=True), downsamples=(1, 4))
    pad_to_several_pieces(scan)
    page = open_page(member("pathologist"))
    page.goto(f"/cohorts/{cohort.pk}/second-opinion/")
    upload_with_interruptions(page, scan)
    expect(page.locator("[data-part=predicted]")).to_have_text("tumour", **PATIENCE)
    expect(page.locator(".similar a")).to_have_count(4)
    expect(page.locator(".odds-bar.ranged")).to_have_count(2)

    page.get_by_role("button", name="Smooth").click()
    expect(page.get_by_role("radio", name="Smooth attention")).to_be_checked(**PATIENCE)

    page.get_by_label("Diagnosis", exact=True).fill("Dotted tumour")
    page.get_by_role("button", name="Record").click()
    page.get_by_text("Recorded").wait_for()
    page.get_by_role("link", name="Case report").click()
    expect(page.locator("main")).to_contain_text("Dotted tumour")
    eventually(lambda: page.evaluate("[...document.images].every((image) => image.naturalWidth)"))
    assert pages_printed(page, "A4") == 1

    # The most that a report can hold.
    consultation = Consultation.objects.get()
    flags = {"uncertain": True, "why_uncertain": "Unsure. " * 15, "unlike_training": True, "seen": True}
    Consultation.objects.update(result=consultation.result | flags, inputs_key="changed")
    Diagnosis.objects.update(value="Long words " * 23, comment="Many words.\n" * 50)
    PublishedModel.objects.update(intended_use="Many words. " * 160, withdrawn_at=consultation.created_at)
    page.reload()
    assert (pages_printed(page, "A4"), pages_printed(page, "Letter")) == (1, 1)

    inspector = Inspector(page)
    inspector.visit(f"/second-opinions/{consultation.pk}/", "[data-part=predicted]")
    assert not inspector.faults
    expect(page.locator("[data-part=predicted]")).to_be_in_viewport()

    page.goto(f"/cases/{consultation.case_id}/")
    expect(page.locator("[data-part=notes]")).to_contain_text("Unlike the training slides", **PATIENCE)
    assert not consultation.case.labels.exists()
