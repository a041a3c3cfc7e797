"""Results that are worked out once: who does it, and that nobody is shown what is stale or not theirs."""

import json
import re
import shutil

import pytest
from cachetools import LRUCache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from analytics.evaluating import Panel
from analytics.stats.evaluation import scored_ratings
from analytics.stats.ratings import Rating
from analytics.stats.scheme import OUTSIDE, Grouping, Scheme
from cases import deletion, derived, store
from cases.models import Blind, Cohort, Task
from tests.populous import populate
from training.concluding import conclude
from training.models import Experiment, Prediction
from training.published.models import CohortRun

PAGES = {
    "cases": "/experiments/{experiment}/?tab=cases&outcome=wrong",
    "grid": "/grids/{grid}/",
    "table one": "/grids/{table_one}/",
    "comparison": "/cohorts/{cohort}/compare/?experiment={rival}&experiment={experiment}&tab=cases",
    "run": "/model-runs/{run}/",
    "survival": "/tasks/{survival}/survival/",
}


def forget_everything():
    shutil.rmtree(store.cache_root() / derived.KIND)


def test_pages_follow_changes_and_keep_to_members(cohort, member, signed_in, django_capture_on_commit_callbacks):
    ids = populate(cohort, admin := member("admin"), 16, sites=1, folds=2)
    experiments = [Experiment.objects.get(pk=ids[name]) for name in ("experiment", "prognosis")]

    def shown(client=signed_in(admin)):  # noqa: B008
        pages = {name: client.get(address.format(**ids)) for name, address in PAGES.items()}
        assert {page.status_code for page in pages.values()} == {200}
        return {name: re.sub(r'value="\w{64}"', "", page.text.partition("<main")[2]) for name, page in pages.items()}

    before = shown()
    forget_everything()
    assert shown() == before

    # As a job does that runs again.
    for row in Prediction.objects.filter(fold__experiment__in=experiments):
        row.probabilities.reverse()
        row.save()
    for experiment in experiments:
        experiment.headline = None
        experiment.save()
        conclude(experiment)
        experiment.save()
    run = CohortRun.objects.get()
    run.predictions = run.predictions[3:]
    run.save()
    case = cohort.cases.first()
    case.columns[Task.objects.get(pk=ids["survival"]).survival["time"][0]] = "soon"
    case.save()
    with CaptureQueriesContext(connection) as asked:
        after = shown()
    assert not [query for query in asked if Prediction._meta.db_table in query["sql"]]
    assert not [name for name in PAGES if after[name] == before[name]]
    forget_everything()
    assert shown() == after

    stranger, reader = member(None), member("researcher")
    Cohort.objects.create(name="Other").memberships.create(user=stranger, role="admin")
    blinded = signed_in(reader)
    assert case.name in shown(blinded)["survival"]
    Blind.objects.create(user=reader, case=case, key="study")
    for client in (signed_in(stranger), blinded):
        for name, address in PAGES.items():
            page = client.get(address.format(**ids))
            assert case.name not in page.text and "AUC" not in page.text.partition("<td")[2], name
            assert page.status_code == 404 or (client is blinded and name in ("survival", "comparison")), name

    assert signed_in(admin).get("/studies/{study}/results/".format(**ids)).status_code == 200
    assert any(case.name in path.read_text() for path in store.cache_root().rglob("*.json"))
    with django_capture_on_commit_callbacks(execute=True):
        deletion.delete(cohort, admin)
    assert not list(store.cache_root().rglob("*.json"))


@pytest.mark.parametrize("grouping", [None, "ab"])
def test_pairs_are_the_scored_ratings_side_by_side(grouping):
    scheme = Scheme(("a", "b", "c"), groupings={"ab": Grouping({"A": ("a",), "B": ("b",)})})
    ratings = [
        Rating(
            f"case {n:02}",
            rater,
            "abc"[n * (step + repeat) // 2 % 3],
            "abc"[n % 3] if n else None,
            "",
            "NS"[n % 2],
            repeat,
        )
        for step, rater in enumerate(("Ada", "Bo", "Cy"), 1)
        for n in range(12 - step)
        for repeat in range(1, step + 1)
    ]
    scored = {(r.rater, r.case_id): r for r in scored_ratings(ratings, scheme, grouping)}
    expected = [
        (case, "", r.site, r.truth, r.predicted, scored["Cy", case].predicted)
        for (rater, case), r in scored.items()
        if rater == "Ada" and ("Cy", case) in scored
    ]
    assert Panel(ratings, scheme).pairs(grouping, "Ada", "Cy") == expected
    assert any(OUTSIDE in pair for pair in expected) == bool(grouping)


def test_parsed_files_are_remembered_up_to_a_size(tmp_path, monkeypatch):
    monkeypatch.setattr(derived, "MOST_BYTES_REMEMBERED", 100)
    monkeypatch.setattr(derived, "_parsed", LRUCache(100, derived._parsed.getsizeof))
    for size in (40, 41, 42, 200):
        derived.write(path := tmp_path / "file.json", ["x" * size])
        assert derived.read(path) == json.loads(path.read_text())
        assert (derived.read(path) is derived.read(path)) == (size < 100)
    assert derived._parsed.currsize == 45 + 46
