"""Tasks with no class for normal tissue, where only the lesions are outlined and are a small part of each slide."""

from unittest.mock import Mock
from uuid import uuid4

import numpy as np
import pytest
import torch
from torch.nn.functional import linear

from cases.models import Site
from slides import regions
from slides.imaging.grid import PatchGrid
from slides.models import Slide
from tests.factories import make_slide
from tests.slides.synthetic import tissue_picture
from tests.training.cohorts import fill
from tests.training.test_patch_cnn_job import finish, outline
from training import files, results
from training.families.patches.labelling import leaves_tissue_untaught
from training.families.subtask.learner import SubtaskLearner
from training.launching import launch
from training.learning.fold_model import FoldModel
from training.learning.patch_cnn.other_tissue import probabilities_of, with_its_output, without_its_output
from training.learning.patch_cnn.pooling import OTHER_TISSUE, choose_pooling, pool
from training.methods_text import methods_text
from training.patch_scores import PatchScores
from training.planning import Proposal, plan

SIDE, COLUMNS, ROWS = 96, 8, 3
SMALL = {"mpp": 0.5, "design": "fixed-split", "test_share": 0.4, "frozen_share": 0.9}
LEARNING = {
    "patch-cnn": {"patch_px": SIDE, "batch_size": 4, "learning_rate": 0.002},
    "subtask-mil": {"tile_width": SIDE, "tile_height": SIDE, "patch_batch_size": 4, "patch_learning_rate": 0.002},
}


def picture(number):
    """One patch in 24 is the lesion. The rest has faint marks too, which say nothing of the class."""
    pixels = tissue_picture(SIDE * COLUMNS, SIDE * ROWS, seed=number, cover=3)
    y, x = np.indices(pixels.shape[:2])
    marks = ((y % 16 - 8) ** 2 + (x % 16 - 8) ** 2 < 30, y % 12 < 4)
    pixels[marks[number // 2 % 2]] = pixels[marks[number // 2 % 2]] * 0.85
    pixels[marks[number % 2] & (x < SIDE) & (y < SIDE)] = (90, 40, 130)
    return pixels


@pytest.fixture
def task(cohort, folder):
    lesion = [[[[0, 0], [SIDE, 0], [SIDE, SIDE], [0, SIDE], [0, 0]]]]
    for number in range(20):
        name, kind = f"{number:03}", ("dotted", "striped")[number % 2]
        slide = make_slide(cohort, folder, name, name, "North", picture(number), labels={"subtype": kind})
        regions.change(slide, None, [regions.drawn(slide, uuid4(), lesion, kind)])
    cohort.tasks.update(positive="striped")
    return cohort.tasks.get()


def run(task, work_off, method, **settings):
    return finish(
        work_off, launch(plan(Proposal(task, method, "quick", SMALL | LEARNING[method] | settings), None), None)
    )


def held_out_scores(experiment):
    rows = experiment.enrolments.filter(case_name__in=experiment.folds.get().test)
    return [PatchScores.load(files.scores_path(experiment, row)) for row in rows]


@pytest.mark.thorough
def test_a_patch_cnn_learns_the_other_tissue_and_looks_past_it(task, work_off):
    experiment = run(task, work_off, "patch-cnn")
    assert experiment.headline["accuracy"]["value"] == 1
    maps = [scores.maps[0] for scores in held_out_scores(experiment)]
    other = np.array([np.take(each.categories, each.values) == "Other tissue" for each in maps])
    assert other[:, 1:].mean() > 0.9 and not other[:, 0].any()
    assert "as a further class" in " ".join(methods_text(experiment))


@pytest.mark.thorough
def test_normal_tissue_stays_out_of_the_vote(task, work_off):
    experiment = run(task, work_off, "subtask-mil", least_prompt=2, features="cached")
    assert experiment.headline["accuracy"]["value"] == 1
    voted = np.array([scores.attention > 0 for scores in held_out_scores(experiment)])
    assert voted[:, 0].all() and voted[:, 1:].mean() < 0.1


@pytest.mark.thorough
def test_a_model_that_knows_other_tissue_is_fine_tuned_and_lent(task, work_off):
    south = Site.objects.create(cohort=task.cohort, name="South")
    task.cohort.cases.filter(name__gte="012").update(site=south)
    brief = {"epochs": 1, "start": "random"}
    lender = run(task, work_off, "patch-cnn", design="fine-tune", new_site="South", tune_epochs=1, folds=2, **brief)
    assert all(sum(each.probabilities.values()) == pytest.approx(1) for each in results.ratings_of(lender))
    source = f"experiment-{lender.pk}"
    borrower = run(task, work_off, "subtask-mil", cell_source=source, risk_source=source, features="cached", **brief)
    cell = results.metrics_of(borrower)["classifiers"][0]["cell"]
    assert (cell["classes"], cell["marked"]) == (["dotted", "striped", "Not tumour"], ["dotted", "striped"])


def test_subtask_mil_teaches_the_tissue_around_the_outlines_as_no_tumour(cohort, folder):
    task = fill(cohort, folder, 8)
    for slide in Slide.objects.filter(name__in=["001.DX1", "003.DX1"]):
        outline(slide, "tumour", 256, 512)
    planned = plan(Proposal(task, "subtask-mil", "quick", {"mpp": 1, "folds": 2}), None)
    assert "around the outlines is taught as not tumour" in " ".join(planned.warnings)
    experiment = launch(planned, None)
    learner, rows = SubtaskLearner(Mock(), experiment), list(experiment.enrolments.order_by("case_name"))
    learner._patches = lambda row: PatchGrid(np.array([[0, 0], [384, 0]]), 128, 64, 1.0)
    (cell, cells), (risk, risks) = learner._cell_lesson(rows), learner._risk_lesson(rows)
    assert (cell.classes, cell.marked) == (["tumour", "Not tumour"], ["tumour"])
    # A benign slide, a tumour with its outline, and a tumour without.
    assert [cells(rows[number]).tolist() for number in (0, 1, 5)] == [[1, 1], [1, 0], [-1, -1]]
    assert risk.mask[risks(rows[1])].tolist() == [False, True]


@pytest.mark.parametrize(
    ("classes", "slides", "untaught"),
    [
        (["adeno", "squamous"], ["0:0..", "1:11."], True),
        (["benign", "malignant"], ["0:0..", "1:1.."], True),  # a benign tumour is a lesion too
        (["adeno", "squamous"], ["0:000", "1:111"], False),
        (["benign", "tumour"], ["1:1.."], False),  # benign slides are taught whole
        (["benign", "tumour"], ["0:00.", "1:1.."], False),
        (["no", "yes"], ["0:0..", "1:10."], False),
        (["adeno", "squamous"], [], False),
    ],
)
def test_other_tissue_is_learnt_only_if_no_class_stands_for_it(classes, slides, untaught):
    outlined = [(int(each[0]), np.array(["01".find(patch) for patch in each[2:]])) for each in slides]
    assert leaves_tissue_untaught(outlined, classes) == untaught


def test_a_stored_model_gives_the_probabilities_of_the_one_with_an_output_for_other_tissue():
    torch.manual_seed(0)
    weights, embeddings = {"head.weight": torch.randn(3, 4), "head.bias": torch.randn(3)}, torch.randn(5, 4)
    whole = FoldModel("patch-cnn", None, 3, 3, "", 1, [], 1.0, weights)
    stored = without_its_output(whole)
    expected, found, again = (linear(embeddings, *m.weights.values()) for m in (whole, stored, with_its_output(stored)))
    torch.testing.assert_close(probabilities_of(found, OTHER_TISSUE), expected.softmax(1)[:, :2])
    torch.testing.assert_close(again.softmax(1), expected.softmax(1))


def test_other_tissue_has_no_say_in_the_pooling_however_it_leans():
    bags = [np.array([[0.05, 0.001]] * 199 + [lesion]) for lesion in ([0.9, 0.05], [0.05, 0.9])]
    assert choose_pooling(bags, [0, 1], (0.1, 1, 0.01), OTHER_TISSUE) == (0.01, 1)
    assert pool(bags[1], 0.005, OTHER_TISSUE) == pytest.approx([0.05 / 0.95, 0.9 / 0.95])
