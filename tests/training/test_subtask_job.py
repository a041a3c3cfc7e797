import io
import re
from dataclasses import replace
from statistics import mean, stdev
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from sklearn.metrics import recall_score

from cases import store
from cases.errors import Refused
from cases.models import Cohort, Label
from slides.imaging.grid import PatchGrid
from slides.models import Region, Slide
from tests.experiments import simulated_experiment, simulated_task
from tests.training import test_patch_cnn_job as patch_cnn
from tests.training.cohorts import fill
from tests.training.test_patch_cnn_job import finish, outline
from training import files, results
from training.families.subtask.learner import SubtaskLearner
from training.families.subtask.votes import voting_of
from training.launching import delete_experiment, launch
from training.learning.fold_model import FoldModel
from training.learning.splits import folds_to_rows
from training.models import Prediction
from training.patch_scores import PatchScores
from training.planning import Proposal, plan

# A slide is 256 x 128 px at this scale: plain tissue on the left, and on the right what may be tumour.
TINY = {"mpp": 1, "design": "fixed-split", "test_share": 0.3, "frozen_share": 0.9, "patch_epochs": 1, "epochs": 1}
TINY |= {"least_prompt": 2, "patches_per_slide": 2}
GRADES = {"groups": {"low": ["A2", "O2"], "high": ["A3"]}, "positive": "high"}
LINEAGES = {"groups": {"A": ["A2", "A3"], "O": ["O2"]}, "positive": ""}


@pytest.fixture
def task(cohort, folder):
    task = fill(cohort, folder)
    for slide in Slide.objects.all():
        outline(slide, "Normal", 0, 256)
        sick = slide.case.labels.get().value == "tumour"
        outline(slide, "Dotted: High risk" if sick else "Normal: Low risk", 256, 512)
    return task


def planned(task, splits=None, user=None, **settings):
    return plan(Proposal(task, "subtask-mil", "quick", TINY | settings, splits=splits), user)


def test_oblong_tiles_give_votes_and_overlays(task, work_off, member, signed_in):
    training = {"patch_epochs": 3, "patch_batch_size": 4, "patch_learning_rate": 0.002, "epochs": 3}
    experiment = finish(
        work_off, launch(planned(task, tile_width=70, tile_height=128, tile_overlap=6, **training), None)
    )
    assert experiment.headline["accuracy"]["value"] == 1
    [classifiers] = results.metrics_of(experiment)["classifiers"]
    assert [(classifiers[kind]["classes"], classifiers[kind]["marked"]) for kind in ("cell", "risk")] == [
        (["Dotted", "Normal"], ["Dotted"]),
        (["High risk", "Low risk"], ["High risk"]),
    ]

    client, fold = signed_in(member("pathologist")), experiment.folds.get()
    for truth in ("benign", "tumour"):
        prediction = fold.predictions.filter(tested=True, truth=truth).first()
        assert len(prediction.details["bags"]) == 9
        assert np.mean(prediction.details["bags"], 0) == pytest.approx(prediction.probabilities)
        row = experiment.enrolments.get(case_name=prediction.case_name)
        opinion = client.get(f"/api/slides/{row.slide_id}/opinions/{experiment.pk}/").json()
        assert any("all the tissue" in note for note in opinion["notes"]) == (truth == "benign")

    scores = PatchScores.load(files.scores_path(experiment, row))
    assert scores.coords.tolist() == [[x, 0] for x in (0, 128, 256, 384)]
    assert (scores.attention > 0).tolist() == [False, False, True, True]
    assert scores.attention.sum() == pytest.approx(1)
    assert [layer["key"] for layer in opinion["layers"]] == ["attention", "cell-type", "risk", "uncertainty"]
    assert opinion["layers"][1]["box"] == {"x": 0, "y": 0, "width": 524, "height": 256}
    for layer in opinion["layers"]:
        assert Image.open(io.BytesIO(client.get(layer["url"]).content)).getbbox()
    pages = {"?tab=voting": "Multi-centre test", "?tab=votes": "Nothing selected", "report/": "70 × 128 px tiles"}
    for page, words in pages.items():
        assert words in client.get(f"/experiments/{experiment.pk}/{page}").text
    assert not [path for path in store.cache_root().glob("checkpoints/**/*") if path.is_file()]


@pytest.mark.parametrize("sources", [{}, pytest.param({"cell_source": "class"}, marks=pytest.mark.thorough)])
def test_a_test_folds_labels_and_region_classes_never_reach_its_model(task, work_off, sources):
    settings = {"start": "random", "risk_source": "class", **sources}
    first = finish(work_off, launch(planned(task, **settings), None))
    [fold] = results.splits_of(first)
    for label in Label.objects.filter(case__name__in=fold.test):
        Label.objects.filter(pk=label.pk).update(value="benign" if label.value == "tumour" else "tumour")
    tested = Region.objects.filter(slide__case__name__in=fold.test)
    tested.filter(class_name="Normal").update(class_name="A class that no other case has")
    tested.filter(class_name__contains="risk").update(class_name="Dotted")
    second = finish(work_off, launch(planned(task, folds_to_rows([fold], "fixed-split"), **settings), None))

    before, after = results.ratings_of(first), results.ratings_of(second)
    assert all(old.truth != new.truth for old, new in zip(before, after, strict=True))
    assert [replace(r, truth="") for r in before] == [replace(r, truth="") for r in after]


@pytest.mark.parametrize(
    ("settings", "classes"),
    [
        ({}, ["High risk", "Low risk"]),
        ({"risk_source": "class"}, ["benign", "tumour"]),
        ({"risk_source": "class", "high_risk": "benign,tumour"}, ["benign", "tumour", "Not tumour"]),
    ],
)
def test_tissue_outlined_as_normal_is_never_taught_as_high_risk(task, settings, classes):
    experiment = launch(planned(task, **settings), None)
    learner, rows = SubtaskLearner(Mock(), experiment), list(experiment.enrolments.all())
    learner._patches = lambda row: PatchGrid(np.array([[0, 0], [384, 0]]), 128, 64, 1.0)
    axis, labels = learner._risk_lesson(rows)
    normal, lesion = labels(next(row for row in rows if row.label == "tumour"))
    assert axis.classes == classes
    assert normal >= 0
    assert axis.mask[[normal, lesion]].tolist() == [False, True]


def test_a_borrowed_classifier_is_never_tested_on_what_it_saw(task, work_off, member, folder):
    lender = finish(work_off, launch(patch_cnn.planned(task, design="fixed-split", test_share=0.6, mpp=1), None))
    [fold], source = results.splits_of(lender), f"experiment-{lender.pk}"
    settings = {"cell_source": source, "risk_source": source, "tile_width": 128, "tile_height": 128}
    for wrong, words in (({"mpp": 2}, "learnt at 1 µm/px"), ({"tile_width": 64}, "learnt from 128 px")):
        with pytest.raises(Refused, match=words):
            planned(task, **settings | wrong)
    with pytest.raises(Refused, match="not a finished patch CNN"):
        planned(task, user=member("pathologist"), **settings)

    (folder / "copies").mkdir()
    elsewhere = fill(Cohort.objects.create(name="Copies"), folder / "copies")
    for each in (task, elsewhere):
        rows = planned(each, **settings).enrolments
        assert {row.case_name for row in rows if row.training_only} == {*fold.train, *fold.validation}

    experiment = launch(planned(task, features="cached", **settings), None)
    lent = FoldModel.load(files.weights_path(lender, lender.folds.get())).weights
    delete_experiment(lender, None)
    experiment = finish(work_off, experiment)
    assert {rating.case_id for rating in results.ratings_of(experiment)} < set(fold.test)
    weights = FoldModel.load(files.weights_path(experiment, experiment.folds.get())).weights
    assert all(weights[f"risk.network.{name}"].equal(tensor) for name, tensor in lent.items())


def test_without_regions_patches_take_the_slides_groupings(cohort):
    task = simulated_task(cohort, 18, ("A2", "A3", "O2"), groupings={"Lineage": LINEAGES, "WHO": GRADES})
    cell, risk = (warning for warning in planned(task).warnings if warning.startswith("No regions"))
    assert "grouping “Lineage”. All tissue counts as tumour." in cell
    assert risk.endswith("grouping “WHO”. Counted as high risk: high.")
    assert "high risk: A2, A3, O2" in " ".join(planned(task, risk_source="class").warnings)
    for name, value in {"risk_source": "stage", "high_risk": "A3", "cell_classes": "Astro"}.items():
        with pytest.raises(Refused, match=value) as refusal:
            planned(task, **{name: value})
        assert refusal.value.field == name


def test_the_votes_figures_equal_scikit_learns(cohort):
    classes, rng = ["A2", "A3", "O2"], np.random.default_rng(0)
    experiment = simulated_experiment(simulated_task(cohort, 45, classes, groupings={"WHO": GRADES}), folds=3)
    experiment.settings["bags"], rows = 9, list(Prediction.objects.all())
    for row in rows:
        bags = rng.dirichlet(1 + np.isin(classes, row.truth) / 2, 9)
        row.probabilities, row.details = bags.mean(0).tolist(), {"bags": bags.tolist(), "flag": ""}
    Prediction.objects.bulk_update(rows, ["probabilities", "details"])
    voting, tested = voting_of(experiment), [row for row in rows if row.tested]

    truth, bags = [row.truth == "A3" for row in tested], np.array([row.details["bags"] for row in tested])
    high = voting["test"]["groupings"]["WHO"]["per_class"][1]
    alone = [recall_score(truth, bag > 0.5) for bag in bags[..., 1].T]
    assert (high["bag_sensitivity"]["mean"], high["bag_sensitivity"]["sd"]) == pytest.approx(
        (mean(alone), stdev(alone))
    )
    of_task, called = voting["test"]["task"]["per_class"][1], bags.mean(1).argmax(1) == 1
    assert of_task["sensitivity"]["value"] == pytest.approx(recall_score(truth, called))
    assert of_task["specificity"]["value"] == pytest.approx(recall_score(truth, called, pos_label=False))
    votes = {
        row.case_name: np.bincount(of.argmax(1), minlength=3).tolist() for row, of in zip(tested, bags, strict=True)
    }
    assert {case["case_id"]: case["votes"] for case in voting["test"]["cases"]} == votes
    assert voting["validation"]["task"]["accuracy"]["n"] == len({row.case_name for row in rows if not row.tested})


@pytest.mark.thorough
def test_fine_tuning_changes_the_answers(task, work_off):
    experiment = finish(work_off, launch(planned(task, design="fine-tune", new_site="South", tune_epochs=1), None))
    before, after = results.side_ratings_of(experiment), results.ratings_of(experiment)
    assert all(old.probabilities != new.probabilities for old, new in zip(before, after, strict=True))


@pytest.mark.thorough
@pytest.mark.no_worker
@pytest.mark.django_db(transaction=True)
def test_from_the_form_to_the_vote_grid(task, work_off, member, request):
    page = request.getfixturevalue("open_page")(member("researcher"))
    page.goto(f"/cohorts/{task.cohort_id}/experiments/new/")
    page.get_by_label("Method").select_option("subtask-mil")
    page.get_by_label("Cell types from").wait_for()
    page.get_by_label("Preset").select_option("quick")
    expect(page.get_by_label("Scale (µm/px)")).to_have_value("2.0", timeout=60_000)
    page.get_by_role("button", name="Launch").click()
    page.wait_for_url(re.compile(r"/experiments/\d+/"))
    work_off()
    page.goto(f"/experiments/{task.experiments.get().pk}/?tab=voting")
    expect(page.locator(".heatmaplayer image")).to_have_count(2, timeout=60_000)
