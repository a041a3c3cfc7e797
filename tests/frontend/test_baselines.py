import re

import pytest
from playwright.sync_api import expect

from analytics.studies.selection import Design, select
from cases.errors import Refused
from tests.training.table.cohorts import STAGE, finished, table_task
from training.study_source import held_out


def test_pages_of_a_table_experiment_speak_of_no_slides(cohort, member, signed_in, work_off):
    task, client = table_task(cohort), signed_in(member("admin"))
    first, second = finished(work_off, task, radiomics="Core"), finished(work_off, task, "svm", columns=[STAGE])
    page = client.get(f"/experiments/{first.pk}/")
    tabs = [key for key, _ in page.context["tabs"]]
    assert {"age", "inputs"} <= set(tabs)
    assert "training" not in tabs
    urls = [f"/experiments/{first.pk}/?tab={key}" for key in tabs]
    urls += [f"/experiments/{second.pk}/report/", f"/cohorts/{cohort.pk}/experiments/"]
    urls.append(f"/cohorts/{cohort.pk}/compare/?experiment={first.pk}&experiment={second.pk}")
    for url in urls:
        main = client.get(url).text.partition("<main")[2]
        assert main, url
        assert not re.findall(r"(?i)\bslide|stain|epoch|µm", re.sub(r"(?s)<script.*?</script>|<[^>]*>", " ", main)), url
    assert "Age alone, the baseline to beat" in client.get(urls[-3]).text

    assert client.get(f"/cases/{cohort.cases.first().pk}/?opinion=e{first.pk}").status_code == 200
    again = client.get(f"/cohorts/{cohort.pk}/experiments/new/?like={second.pk}").context["form"]
    assert again["columns"].value() == [STAGE]

    assert len(held_out(first.pk, cohort.cases.values("pk"))) == 59
    with pytest.raises(Refused, match="read no slides"):
        select(Design(task=task, experiment=first.pk), None)


@pytest.mark.no_worker
def test_importing_radiomics_and_launching_in_the_browser(cohort, member, open_page):
    table_task(cohort)
    page = open_page(member("admin"))
    page.goto(f"/cohorts/{cohort.pk}/radiomics/")
    rows = "".join(f"P{index:03};{index % 7},5\n" for index in range(60))
    upload = {"name": "Edge.csv", "mimeType": "text/csv", "buffer": f"id;size\n{rows}".encode()}
    page.get_by_label("Table", exact=True).set_input_files(upload)
    page.get_by_role("button", name="Import").click()
    page.get_by_text("Imported Edge: 1 feature of 60 cases.").wait_for()

    page.goto(f"/cohorts/{cohort.pk}/experiments/new/")
    page.get_by_text("None is taken unasked").wait_for()
    expect(page.get_by_label("Method")).to_have_value("logistic")
    assert page.locator("[name=columns][value=Outcome], [name=columns]:checked, [name=stains]").count() == 0
    page.get_by_label("Days (60 cases)").check()
    page.get_by_text("Days alone predicts the label suspiciously well").wait_for()
    page.get_by_label("Days (60 cases)").uncheck()
    for label in (STAGE, "Age (60 cases)", "Edge"):
        page.get_by_label(label).check()
    page.get_by_label("Method").select_option("svm")
    page.get_by_label("Kernel").wait_for()
    page.get_by_role("button", name="Launch").click()
    page.get_by_text("60 cases, 5 models.").wait_for()
    settings = cohort.experiments.get(method="svm").settings
    assert (settings["columns"], settings["radiomics"]) == (["Age", STAGE], ["Edge"])
