import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from playwright.sync_api import expect

from cases.models import Blind, Import
from tests.cases.importing.helpers import imported, labels, scan
from tests.factories import make_slide

TABLE = b"Nr;slide;site;finding\n1;a;North;tumour\n1;b;North;normal\n2;c;North;<b>x</b>\n2;d;South;normal\n"


def test_from_upload_through_preview_to_quality_control(cohort, member, folder, open_page):
    scan(folder, "scans/a.svs"), scan(folder, "scans/b.svs"), scan(folder, "scans/c.svs", mpp=None)
    (folder / "scans/notes.txt").write_text("x")
    page = open_page(member("admin"))
    page.goto(reverse("imports", args=[cohort.pk]))
    page.get_by_label("Table", exact=True).set_input_files({"name": "t.csv", "mimeType": "text/csv", "buffer": TABLE})
    for name in (str(folder.parent), folder.name, "scans"):
        page.locator("#folders").get_by_role("button", name=name, exact=True).click()
    page.get_by_role("button", name="Preview the import").click()

    def choose(label, option):
        with page.expect_navigation():
            page.get_by_label(label, exact=True).select_option(label=option)

    choose("Case id", "Nr")
    expect(page.get_by_role("alert")).to_contain_text("2 is used at North and at South")
    expect(page.get_by_role("button", name="Import", exact=True)).to_be_disabled()
    choose("One id at two sites is", "Different patients")
    expect(page.get_by_text("2 rows or files are in conflict")).to_be_visible()
    choose("Use of finding", "Labels, per slide")
    page.get_by_role("link", name="1 slide has no file").click()
    expect(page.locator("#entries tbody tr")).to_have_count(1)
    assert not cohort.cases.exists()
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("link", name="1 needs scale").click()
    assert labels(cohort, "finding") == {"a": "tumour", "b": "normal", "c": "<b>x</b>", "d": "normal"}

    page.get_by_label("North", exact=True).fill("0.5")
    page.get_by_role("button", name="Set", exact=True).click()
    page.get_by_role("link", name="Show all slides").click()
    card = page.get_by_role("article", name="c")
    expect(card).to_contain_text("set for its site", timeout=60_000)
    expect(card.locator("img")).not_to_have_js_property("naturalWidth", 0)
    card.get_by_role("button", name="Exclude", exact=True).click()
    card.get_by_label("Why exclude").fill("Folded")
    card.get_by_role("button", name="Exclude slide").click()
    expect(card.get_by_role("button", name="Restore")).to_be_visible()
    assert cohort.slides.values_list("state", "reason").get(name="c") == ("excluded", "Folded")


def test_the_api_previews_revises_and_confirms_once(cohort, member, signed_in, folder, work_off):
    scan(folder, "a.svs", mpp=None)
    client = signed_in(member("admin"))
    sources = {"cohort": cohort.pk, "table": SimpleUploadedFile("t.csv", TABLE), "slides": str(folder)}
    url = f"/api/imports/{client.post('/api/imports/', sources).json()['id']}/"
    choices = {"tables": [{"columns": {"case": "Nr"}}]}
    assert "North and at South" in client.patch(url, choices, "application/json").json()["problem"]
    assert client.post(f"{url}confirm/").status_code == 400
    assert client.patch(url, {"same_id": "one"}, "application/json").json()["summary"]["counts"]["cases added"] == 2
    assert [client.post(f"{url}confirm/").status_code for _ in range(2)] == [200, 400]
    assert client.delete(url).status_code == 400
    assert client.get(f"{url}entries/?outcome=conflict").json()["count"] == 4
    assert not Import.objects.get().tables.exists()
    report = client.get(reverse("import-report", args=[Import.objects.get().pk]))
    assert len(b"".join(report.streaming_content).splitlines()) == 1 + 4 + 1
    work_off()
    (slide,) = client.get(f"/api/slides/?cohort={cohort.pk}&state=needs_mpp").json()["results"]
    assert client.post(f"/api/slides/{slide['id']}/scale/", {"mpp": 40}).status_code == 400
    assert client.post(f"/api/slides/{slide['id']}/scale/", {"mpp": 0.5}).json()["job"]
    work_off()
    assert client.get(f"/api/slides/{slide['id']}/").json()["state"] == "ready"


def test_bad_sources_are_refused_on_the_form(cohort, member, signed_in, tmp_path):
    client, url = signed_in(member("admin")), reverse("imports", args=[cohort.pk])
    for data, cause in [
        ({}, "Give a table"),
        ({"slides": str(tmp_path)}, "no such folder"),
        ({"table": SimpleUploadedFile("t.xlsx", b"PK\x03\x04")}, "t.xlsx is damaged"),
    ]:
        assert cause in client.post(url, data).text
    assert not Import.objects.exists()


@pytest.mark.parametrize(("role", "importing", "curating"), [(None, 0, 0), ("pathologist", 0, 0), ("researcher", 0, 1)])
def test_roles(cohort, folder, member, signed_in, role, importing, curating):
    slide, record = make_slide(cohort, folder, "a"), imported(cohort, "case,age\na,61")
    client = signed_in(member(role))
    pages = [reverse(name, args=[cohort.pk]) for name in ("imports", "import-folders")]
    pages += [reverse(name, args=[record.pk]) for name in ("import", "import-report")] + [f"/api/imports/{record.pk}/"]
    assert {client.get(url).status_code < 400 for url in pages} == {importing}
    changes = [reverse("slide-change", args=[slide.pk, "exclude"]), reverse("columns", args=[cohort.pk])]
    changes += [f"/sites/{slide.case.site_id}/scale/", f"/api/sites/{slide.case.site_id}/scale/"]
    changes += [f"/api/slides/{slide.pk}/restore/"]
    assert {client.post(url, {"mpp": 1, "column": "age"}).status_code < 400 for url in changes} == {curating}
    assert cohort.tasks.filter(name="age").exists() == curating


def test_a_blinded_admin_learns_nothing(cohort, folder, member, signed_in):
    hidden = make_slide(cohort, folder, "hidden-slide")
    cohort.slides.filter(pk=make_slide(cohort, folder, "shown").pk).update(digest=hidden.digest)
    record = imported(cohort, "case,note\nhidden-slide,giveaway")
    admin = member("admin")
    Blind.objects.create(user=admin, case=hidden.case, key="study")
    client = signed_in(admin)
    for url in (reverse("slides", args=[cohort.pk]), reverse("columns", args=[cohort.pk]), "/api/slides/"):
        assert not re.search("hidden-slide|giveaway", client.get(url).text)
    assert client.get(reverse("import", args=[record.pk])).status_code == 404
    assert "blinded" in client.post(reverse("imports", args=[cohort.pk]), {"slides": str(folder)}).text
