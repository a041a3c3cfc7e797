import threading

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from analytics import evaluating, uploads
from analytics.evaluating import Panel
from analytics.stats.ratings import Rating
from analytics.stats.scheme import Scheme
from cases.errors import Refused
from cases.models import Case
from frontend.views import comparison
from tests.experiments import simulated_experiment, simulated_task
from tests.frontend.exhibits import csv_rows, exhibits
from training import results
from training.comparing import compare, title_of
from training.concluding import conclude
from training.selection import Inclusion


@pytest.fixture
def task(cohort):
    return simulated_task(cohort, 36, slides=2, positive="PCNSL")


def metrics_by_pair(panel):
    return [{test["metric"] for test in pair["tests"]} for pair in panel.evaluation["task"]["comparisons"]]


def test_page_and_api(cohort, task, member, signed_in):
    first, second = simulated_experiment(task, 1), simulated_experiment(task, 0.5)
    client, url = signed_in(member("pathologist")), f"/cohorts/{cohort.pk}/compare/"
    both = {"experiment": [first.pk, second.pk]}
    assert "Choose two or more" in client.get(url, {"experiment": first.pk}).text
    assert "Not all of those" in client.get(url, {"experiment": [first.pk, "x"]}).text
    for tab, _ in client.get(url, both).context["tabs"]:
        assert exhibits(client.get(url, both | {"tab": tab}))

    tests = client.get("/api/comparison/", both).json()["task"]["comparisons"][0]["tests"]
    rows = csv_rows(client.get(url, both | {"tab": "tests", "download": "tests.csv"}))
    assert [(float(row["p"]), float(row["Holm p"])) for row in rows] == [(t["p"], t["p_holm"]) for t in tests]

    a, b = ({r.case_id for r in results.ratings_of(each) if r.predicted != r.truth} for each in (first, second))
    for outcome, expected in {"first": a - b, "second": b - a, "both": a & b, "either": a | b}.items():
        table = exhibits(client.get(url, both | {"tab": "cases", "outcome": outcome}))["cases"]
        assert expected and {row[0].text for row in table.rows} == expected
    table = exhibits(client.get(url, both | {"tab": "cases", "first": title_of(second)}))["cases"]
    assert table.rows[0][0].url.endswith(f"opinion=e{second.pk}")


def test_only_the_same_folds_get_the_t_test(task):
    first, second, reseeded = (simulated_experiment(task, skill, seed=seed) for skill, seed in ((1, 0), (2, 0), (1, 1)))
    assert ["fold_auc" in found for found in metrics_by_pair(compare([first, second, reseeded]))] == [
        True,
        False,
        False,
    ]
    third = simulated_experiment(task, 3)
    for fold in third.folds.all():  # tested alike, but trained on fewer
        fold.train = fold.train[1:]
        fold.save()
    conclude(third)
    assert "fold_auc" not in metrics_by_pair(compare([first, third]))[0]


def test_common_cases_and_mixed_units(task):
    by_case = simulated_experiment(task, inclusion=Inclusion(sites=["North", "South"]))
    by_slide = simulated_experiment(task, unit="slide")
    panel = compare([by_case, by_slide])
    assert (panel.evaluation["cases"], len(panel.evaluation["task"]["left_out"])) == (24, 12)
    slides = [r.probabilities["PCNSL"] for r in results.ratings_of(by_slide) if r.case_id == "C0000"]
    (averaged,) = (r for r in panel.gather().ratings if (r.case_id, r.rater) == ("C0000", title_of(by_slide)))
    assert averaged.probabilities["PCNSL"] == pytest.approx(sum(slides) / 2)


def test_refusals_name_the_cause(task):
    first = simulated_experiment(task, name="Old")
    task.labels.filter(case__name="C0002").update(value="PCNSL")
    with pytest.raises(Refused, match=r"Case C0002 is labelled GBM in #\d+ Old, but PCNSL in #\d+ New"):
        compare([first, simulated_experiment(task, name="New")]).ready(None)
    task.classes.append("other")
    task.save()
    task.labels.filter(case__in=Case.objects.filter(site__name="West")).update(value="other")
    with pytest.raises(Refused, match=r"predicts diagnosis as GBM, PCNSL, but .* as GBM, PCNSL, other"):
        compare([first, simulated_experiment(task)])


def test_evaluations_are_cached_by_their_inputs(monkeypatch):
    def accuracy(answer, positive="b"):
        ratings = [Rating("1", "Ada", "a", "a"), Rating("2", "Ada", answer, "b")]
        return Panel(ratings, Scheme(("a", "b"), positive)).evaluation["task"]["raters"][0]["pooled"]["accuracy"][
            "value"
        ]

    assert (accuracy("b"), accuracy("a")) == (1, 0.5)
    monkeypatch.setattr(evaluating, "evaluate", None)
    assert accuracy("b") == 1
    with pytest.raises(TypeError):
        accuracy("b", positive="a")


@pytest.mark.parametrize(("seconds", "outcome"), [(300, "Fleiss"), (0, "take over 0 seconds to compare")])
def test_a_long_evaluation_runs_once_apart_from_its_page_and_is_bounded(
    member, signed_in, monkeypatch, seconds, outcome
):
    real, may_start, runs = evaluating.evaluate, threading.Event(), []

    def held_up(*args, **options):
        runs.append(may_start.wait(60))
        return real(*args, **options)

    monkeypatch.setattr(evaluating, "evaluate", held_up)
    monkeypatch.setattr(evaluating, "MOST_SECONDS", seconds)
    for module in (uploads, comparison):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0)
    table = f"case_id,rater,predicted\n1,Ada,a\n1,Bo,a\n{seconds},Ada,b\n{seconds},Bo,a\n"
    client = signed_in(member(None))
    url = client.post("/evaluate/", {"file": SimpleUploadedFile("ratings.csv", table.encode())}).url
    waiting = client.get(url)
    assert (waiting.status_code, waiting["Refresh"]) == (202, "1")
    may_start.set()
    monkeypatch.setattr(comparison, "PATIENCE_SECONDS", 60)
    assert outcome in client.get(url).text and outcome in client.get(url).text
    assert runs == [True]


def test_an_answer_that_is_never_the_truth_is_pointed_out(member, signed_in):
    client = signed_in(member(None))
    for answer, pointed_out in (("malignat", True), ("Malignant", False)):
        table = f"case_id,rater,truth,predicted\n1,Ada,benign,benign\n2,Ada,malignant,{answer}"
        page = client.post("/evaluate/", {"file": SimpleUploadedFile("ratings.csv", table.encode())}, follow=True)
        assert (f"never the truth: {answer}." in page.text) == ("never the truth" in page.text) == pointed_out
