import csv
import io

import openpyxl
import pytest
from django.contrib.auth.models import User
from django.db.models import F
from django.urls import reverse

from cases.errors import Refused
from cases.labels import set_label
from cases.models import Case, Cohort, Site, Task
from frontend.views.jobs import LOG_TAIL_BYTES
from jobs.models import Job
from jobs.operations import enqueue
from mri.models import Scan
from slides.models import Slide
from slides.tile_keys import thumbnail_url
from tests.analytics.studies import builders
from tests.experiments import simulated_task
from tests.factories import make_case, make_slide
from tests.frontend.crawling import add_case
from training.planning import Proposal, plan


@pytest.fixture
def admin(member, signed_in):
    return signed_in(member("admin"))


@pytest.fixture
def grade(cohort):
    add_case(cohort, "007", "North", grade="G1")
    add_case(cohort, "008", "North", "needs_mpp", grade="G2")
    add_case(cohort, "=1+1", "South", grade="G2")
    add_case(cohort, "010", "South", grade="G3")
    make_case(cohort, "011", "South")
    return Task.objects.get()


def test_an_empty_dashboard_says_what_to_do(db, signed_in):
    root = signed_in(User.objects.create(username="root", is_superuser=True))
    assert "Load the synthetic demo" in root.get("/").text
    stranger = signed_in(User.objects.create(username="ann")).get("/").text
    assert "run by root" in stranger and "demo" not in stranger

    assert "No cases yet" in root.post(reverse("cohort-new"), {"name": " Émile  study "}, follow=True).text
    assert "already" in root.post(reverse("cohort-new"), {"name": "émile STUDY"}).text
    assert Cohort.objects.get().name == "Émile study"
    assert "Load the synthetic demo" in root.get("/").text
    overview = root.post(reverse("demo"), follow=True).text
    assert "The demo is being built" in overview and "No cases yet" not in overview
    assert "Load the synthetic demo" not in root.get("/").text


def test_the_sidebar_offers_what_suits_the_cohorts_images(cohort, admin):
    def offered():
        page = admin.get(reverse("jobs", args=[cohort.pk])).text
        names = ("slides", "encoders", "models", "studies", "scans", "imports")
        return [name for name in names if f'href="{reverse(name, args=[cohort.pk])}"' in page]

    everything = offered()
    assert len(everything) == 6
    Scan.objects.create(cohort=cohort, case=make_case(cohort, "1", "North"), name="1_t2")
    assert offered() == ["scans", "imports"]
    add_case(cohort, "2")
    assert offered() == everything
    Scan.objects.all().delete()
    assert offered() == ["slides", "encoders", "models", "studies", "imports"]


def test_a_reader_is_told_that_a_study_waits(cohort, member, signed_in):
    task, user = simulated_task(cohort, 4), member("pathologist")
    pages = ("/", reverse("cohort", args=[cohort.pk]), reverse("cases", args=[cohort.pk]))
    _, reader = builders.opened(task, member("admin"), [user])
    assert all("study is waiting for you" in signed_in(user).get(page).text for page in pages)
    builders.read(reader)
    assert "study is waiting for you" not in signed_in(user).get("/").text


def test_the_next_step_is_not_training_while_most_files_are_missing(cohort, grade, admin):
    assert "Next: train a model" in admin.get(overview := reverse("cohort", args=[cohort.pk])).text
    cohort.slides.exclude(name__in=["007.1", "010.1"]).update(state="missing")
    add_case(cohort, "012", state="missing", grade="G1")
    assert "add the missing files.</strong> 3 of 5 slides" in admin.get(overview).text
    cohort.slides.update(mpp=0.5, digest=F("name"))
    with pytest.raises(Refused, match=r"but there are 2.* Left out \(3\)"):
        plan(Proposal(grade, "clam"), None)


def test_every_count_on_the_overview_matches_the_list_behind_it(cohort, grade, admin):
    page = admin.get(reverse("cohort", args=[cohort.pk]))
    matrix = page.context["matrix"]
    assert [site.name for site in matrix["sites"]] == ["South", "North"]
    assert {row.name: [cell["count"] for cell in row.cells] for row in matrix["rows"]} == {
        "G1": [0, 1],
        "G2": [1, 1],
        "G3": [1, 0],
    }
    assert "?state=needs_mpp" in page.text

    def listed(**query):
        return [row["case"].name for row in admin.get(reverse("cases", args=[cohort.pk]), query).context["rows"]]

    assert listed(task=grade.pk, label="G2") == ["008", "=1+1"]
    assert listed(task=grade.pk, label="G2", site=matrix["sites"][1].pk) == ["008"]
    assert listed(task=grade.pk, unlabelled="on") == listed(no_slides="on") == ["011"]
    assert matrix["unlabelled"].total == page.context["no_slides"] == 1
    assert listed(search="007.1") == listed(search=" 07 ") == ["007"]
    assert listed(search="%") == []
    assert len(listed(task=grade.pk, label="a class of the task chosen before")) == 5


def test_small_sites_are_summed_on_the_page_and_listed_in_the_export(cohort, admin):
    for number in range(20):
        make_case(cohort, str(number), f"Site {number % 9}", {"type": "ab"[number % 2]})
    matrix = admin.get(reverse("cohort", args=[cohort.pk])).context["matrix"]
    assert (len(matrix["sites"]), matrix["other_sites"], matrix["all"].elsewhere, matrix["all"].total) == (6, 3, 6, 20)
    assert len(admin.get(reverse("task-counts", args=[Task.objects.get().pk])).getvalue().splitlines()) == 10


def test_the_export_follows_the_filters_and_keeps_text_as_text(cohort, grade, admin):
    case = Case.objects.get(name="007")
    Case.objects.filter(pk=case.pk).update(columns={"age": "61"})
    Slide.objects.create(cohort=cohort, case=case, name="007.2", stain="CD20")
    margin = Task.objects.create(cohort=cohort, name="margin", level="slide")
    set_label(margin, case, "clear", source="test", user=None, slide_name="007.2")

    response = admin.get(reverse("cases-export", args=[cohort.pk, "csv"]), {"search": "007"})
    assert list(csv.reader(io.StringIO(response.getvalue().decode("utf-8-sig")))) == [
        ["case_id", "slide_id", "site", "stain", "preparation", "grade", "margin", "age"],
        ["007", "007.1", "North", "H&E", "paraffin", "G1", "", "61"],
        ["007", "007.2", "North", "CD20", "paraffin", "G1", "clear", "61"],
    ]
    book = openpyxl.load_workbook(io.BytesIO(admin.get(reverse("cases-export", args=[cohort.pk, "xlsx"])).getvalue()))
    assert [cell.value for cell in book.active["A"][1:]] == ["007", "007", "008", "010", "011", "=1+1"]
    assert {cell.data_type for cell in book.active["A"]} == {"s"}


def test_a_pathologist_corrects_a_label_and_sees_its_history(grade, member, signed_in):
    client, case = signed_in(member("pathologist", name="pat")), Case.objects.get(name="008")
    url = reverse("case-edit", args=[case.pk])
    assert "G2 → <strong>G3" in client.post(url, {"task": grade.pk, "value": "G3"}, follow=True).text
    assert "no class called" in client.post(url, {"task": grade.pk, "value": "G33"}, follow=True).text
    assert list(case.labels.values_list("value", "reviewed", "source")) == [("G3", True, "set by pat")]
    client.post(url, {"task": grade.pk, "value": ""})
    assert not case.labels.exists()


def test_a_task_and_its_groupings_are_edited(grade, admin):
    url, grouping_url = reverse("task", args=[grade.pk]), reverse("grouping", args=[grade.pk])
    edits = {"name": "WHO grade", "classes": ["G3", "G2", "G1"], "ordered": "on", "positive": "G3"}
    assert "classes once" in admin.post(url, {**edits, "classes": ["G3", "G1"]}).text
    admin.post(url, edits)
    groups = {"name": "Risk", "positive": "HIGH", "group of G3": "High", "group of G2": " high", "group of G1": "items"}
    assert "at least two groups" in admin.post(grouping_url, {**groups, "group of G1": ""}).text
    assert "G3, G2" in admin.post(grouping_url, groups, follow=True).text
    assert "used twice" in admin.post(grouping_url, groups).text
    admin.post(f"{grouping_url}?name=Risk", {**groups, "name": "Low or high"})
    grade.refresh_from_db()
    assert (grade.name, grade.classes, grade.ordered, grade.positive) == ("WHO grade", ["G3", "G2", "G1"], True, "G3")
    assert grade.groupings == {"Low or high": {"groups": {"High": ["G3", "G2"], "items": ["G1"]}, "positive": "High"}}

    admin.post(f"{grouping_url}?name=Low or high", {"remove": "on"})
    assert Task.objects.get().groupings == {}


def test_sites_are_added_renamed_and_deleted_only_when_empty(cohort, grade, admin):
    admin.post(reverse("sites", args=[cohort.pk]), {"name": "NA"})
    empty, north = Site.objects.get(name="NA"), Site.objects.get(name="North")
    assert "already" in admin.post(reverse("site-rename", args=[north.pk]), {"name": "south"}, follow=True).text
    admin.post(reverse("site-rename", args=[north.pk]), {"name": "NORTH"})
    assert "while cases refer to it" in admin.post(reverse("site-delete", args=[north.pk]), follow=True).text
    admin.post(reverse("site-delete", args=[empty.pk]))
    assert [site.name for site in cohort.sites.all()] == ["NORTH", "South"]
    found = admin.get(reverse("audit", args=[cohort.pk]), {"search": "renamed"}).context["page"]
    assert [event.subject for event in found] == ["site North to NORTH"]


def test_deleting_a_cohort_says_what_goes_and_needs_its_name(cohort, grade, admin):
    url = reverse("cohort-delete", args=[cohort.pk])
    page = admin.get(url).text
    assert "<strong>5</strong> cases" in page and "<strong>4</strong> slides" in page
    for typed in ("", "lung"):
        assert admin.post(url, {"confirm": typed}).context["form"].errors
    assert Case.objects.count() == 5
    assert "Deleted Lung" in admin.post(url, {"confirm": "Lung"}, follow=True).text
    assert not Case.objects.exists()


def test_a_job_shows_the_end_of_its_log_and_can_be_cancelled_and_retried(cohort, admin, member, signed_in):
    job = enqueue("prepare-slides", "Prepare", cohort, None, slide_ids=[])
    job.log_path.parent.mkdir(exist_ok=True)
    job.log_path.write_bytes(b"FIRST" + b"\xff" * LOG_TAIL_BYTES + b"LAST")
    url = reverse("job", args=[job.pk])
    page = admin.get(url).text
    assert "LAST" in page and "FIRST" not in page
    pathologist = signed_in(member("pathologist"))
    restricted = pathologist.get(url).text
    assert "LAST" not in restricted and "Cancel" not in restricted and "Cancel" in page
    assert pathologist.post(reverse("job-control", args=[job.pk, "cancel"])).status_code == 403

    def listed(state):
        return list(admin.get(reverse("jobs", args=[cohort.pk]), {"state": state}).context["page"])

    assert "No worker is running" in admin.get(reverse("jobs", args=[cohort.pk])).text
    admin.post(reverse("job-control", args=[job.pk, "cancel"]))
    assert (listed("active"), listed("cancelled")) == ([], [job])
    admin.post(reverse("job-control", args=[job.pk, "retry"]))
    assert Job.objects.get().state == "queued"


def test_the_case_list_has_thumbnails_that_browsers_may_cache(cohort, folder, admin):
    slide = make_slide(cohort, folder, "a")
    assert f'src="{thumbnail_url(slide)}"' in admin.get(reverse("cases", args=[cohort.pk])).text


def test_absurdly_long_queries_get_an_answer(cohort, admin):
    Task.objects.create(cohort=cohort, name="grade")
    digits = "9" * 55_000
    assert admin.get(reverse("experiment-new", args=[cohort.pk]), {"like": digits}).status_code == 404
    assert admin.get(reverse("experiments", args=[cohort.pk]), {"q": digits}).context["search"] == "9" * 300
