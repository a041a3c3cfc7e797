"""Publishing the methods that read pixels: patch CNNs and subtask-guided MIL."""

import hashlib
import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from safetensors.numpy import load, save
from sklearn.metrics import roc_auc_score

from analytics.studies import reading
from cases.errors import Refused
from cases.models import Cohort
from coverslip.body_limit import MAX_BYTES
from tests.analytics.studies.builders import opened
from tests.experiments import simulated_experiment, simulated_task
from tests.factories import make_slide
from tests.frontend.uploading import choose
from tests.training import test_patch_cnn_job as patch_cnn
from tests.training import test_subtask_job as subtask
from tests.training.cohorts import fill, picture
from training import results
from training.comparing import compare
from training.launching import delete_experiment, launch
from training.learning.temperature import best_temperature
from training.models import Experiment, Prediction
from training.published import card, consulting, external
from training.published.admission import Memory
from training.published.bundles_export import export_bundle
from training.published.bundles_import import import_bundle
from training.published.bundles_manifest import read_manifest
from training.published.publishing import publish

PATCH_CNN = {"epochs": 3, "batch_size": 4, "learning_rate": 0.001, "patches_from": "regions", "pooling": "mean"}
SUBTASK = {"design": "k-fold", "folds": 2, "patch_epochs": 3, "patch_batch_size": 4, "patch_learning_rate": 0.002}
SUBTASK |= {"epochs": 3, "tile_width": 70, "tile_height": 128}


def outlined(cohort, folder, plain, healthy, sick):
    task = fill(cohort, folder)
    for slide in cohort.slides.all():
        patch_cnn.outline(slide, plain, 128, 256)
        patch_cnn.outline(slide, sick if slide.case.labels.get().value == "tumour" else healthy, 256, 512)
    return task


def trained(work_off, plan):
    return patch_cnn.finish(work_off, launch(plan, None))


@pytest.fixture
def patch_experiment(cohort, folder, work_off):
    return trained(work_off, patch_cnn.planned(outlined(cohort, folder, "benign", "benign", "tumour"), **PATCH_CNN))


@pytest.fixture
def subtask_experiment(cohort, folder, work_off):
    task = outlined(cohort, folder, "Normal", "Normal: Low risk", "Dotted: High risk")
    return trained(work_off, subtask.planned(task, **SUBTASK))


@pytest.fixture
def away(folder):
    """A tumour, a benign slide, and one of another colour."""
    cohort = Cohort.objects.create(name="Away")
    brown = (picture("brown", False)[..., [0, 1, 1]] * [0.8, 0.8, 0.4]).astype(np.uint8)
    for name, pixels in {"sick": picture("sick", True), "well": picture("well", False), "brown": brown}.items():
        make_slide(cohort, folder, name, pixels=pixels, labels={"diagnosis": "tumour" if name == "sick" else "benign"})
    return cohort


def opinions_of(model, slides, work_off):
    asked = [consulting.consult(model, slide, None) for slide in slides]
    work_off()
    for each in asked:
        each.refresh_from_db()
    return asked


def check_travels(model, away, opinion, folder, work_off):
    """The bundle gives the same opinion, as a cohort's run and for a loose file. Returns its members."""
    (file := folder / "model.coverslip").write_bytes(b"".join(export_bundle(model, None)))
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for text in (members["manifest.json"].decode(), json.dumps(card.evaluation_of(model))):
        assert "DX1" not in text and '"007"' not in text and str(folder) not in text
    import_bundle(away, None, file)
    work_off()
    copy = away.published_models.get()
    run = external.start_run(copy, away, away.tasks.get(), None)
    known = model.cohort.slides.get(name="005.DX1")
    job = consulting.judge_files_later(copy, [opinion.slide.path, known.path, __file__], None)
    work_off()
    run.refresh_from_db()
    job.refresh_from_db()
    new, seen, bad = job.result
    for theirs in (new, next(row for row in run.predictions if row["case_id"] == opinion.case.name)):
        assert theirs["probabilities"] == pytest.approx(opinion.result["probabilities"], abs=1e-6)
    assert new["novelty"] == pytest.approx(opinion.result["novelty"])
    assert (len(new["folds"]), len(seen["folds"]), bool(bad["error"])) == (2, 1, True)
    assert (new["key_patches"]["highest"][0]["x"] >= 256) == (new["predicted"] == "tumour")
    assert len(run.predictions) == 3 and card.facts(copy) == card.facts(model)
    return members


def changed(members, place, value):
    manifest = inner = json.loads(members["manifest.json"])
    *parents, last = (int(key) if key.isdecimal() else key for key in place.split("/"))
    for key in parents:
        inner = inner[key]
    inner[last] = value
    return json.dumps(manifest).encode()


def check_import_fails(members, cohort, folder, work_off):
    with zipfile.ZipFile(file := folder / "spoilt.coverslip", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    job = import_bundle(cohort, None, file, "Spoilt")
    work_off(check=False)
    job.refresh_from_db()
    assert "fold-0.safetensors does not fit" in job.error and not cohort.published_models.filter(name="Spoilt")


def check_assists_a_reader(experiment, member, signed_in):
    """Returns the opinions that the reader is shown."""
    user, shown = member(None, "reader"), []
    _, reader = opened(experiment.task, member("admin"), [user], mode="assisted", experiment=experiment.pk)
    client = signed_in(user)
    while due := reading.state_of(reader)["case"]:
        if assisted := bool(due["first_answer"]):
            shown.append(client.get(f"/api/reading/opinions/{due['token']}/1/").json())
            assert client.get(shown[-1]["layers"][-1]["url"])["Content-Type"] == "image/png"
        reading.answer(reader, due["token"], "benign", assisted=assisted, confidence=4, comment="")
    assert len(shown) == 12 and all(each["patches"]["highest"] for each in shown)
    return shown


def test_a_patch_cnn_trained_in_regions(patch_experiment, away, folder, work_off, member, signed_in):
    experiment, client = patch_experiment, signed_in(member("pathologist"))
    # As if the tissue outside the regions had fooled it on one case.
    rows = list(Prediction.objects.filter(tested=True).order_by("case_name"))
    rows[0].details["tissue"]["mean"] = [0.001, 0.999]
    rows[0].save()
    model = publish(experiment, "Patches", "Synthetic dots.", None)

    def calibrated(row):
        odds = np.divide(*row.details["tissue"]["mean"][::-1])
        return 1 / (1 + odds ** (-1 / model.thresholds["temperatures"][row.fold.number - 1]))

    auc = roc_auc_score([row.truth == "tumour" for row in rows], list(map(calibrated, rows)))
    assert model.record["headline"]["auc"]["value"] == pytest.approx(auc) != experiment.headline["auc"]["value"]
    validation = {calibrated(row): row.truth for row in Prediction.objects.filter(tested=False)}
    lowest = min(score for score, truth in validation.items() if truth == "tumour")
    below = max((score for score in validation if score < lowest), default=lowest)
    assert model.thresholds["operating"][""]["threshold"] == pytest.approx((lowest + below) / 2)
    page = client.get(f"/models/{model.pk}/").text
    assert "come from scoring all tissue" in page and "ResNet-18" in page
    assert "Encoder</dt>" not in page and "see Patches" not in page

    slides = [*away.slides.order_by("name"), experiment.cohort.slides.get(name="005.DX1")]
    brown, sick, well, known = opinions_of(model, slides, work_off)
    assert sick.result["probabilities"]["tumour"] > well.result["probabilities"]["tumour"]
    assert brown.result["unlike_training"] and brown.result["novelty"] > 3 * sick.result["novelty"]
    assert known.result["probabilities"]["tumour"] == pytest.approx(calibrated(rows[5]), abs=1e-4)
    assert len(consulting.similar_cases(model, sick.result, None)) == 4

    doctor, url = signed_in(member("pathologist", of=away)), f"/api/slides/{sick.slide_id}/opinions/c{sick.pk}/"
    assert "By its colour histogram, it lies further" in doctor.get(f"/second-opinions/{brown.pk}/").text
    assert "can miss another tissue or disease of the same colours" in doctor.get(f"/second-opinions/{sick.pk}/").text
    opinion = doctor.get(url).json()
    assert opinion["heatmaps_url"] is None
    assert "no finer heatmaps" in doctor.post(f"{url}heatmaps/", {}, "application/json").text
    asked = doctor.post(opinion["grad_cam_url"], {"x": 400, "y": 200}, "application/json").json()
    work_off()
    assert Image.open(io.BytesIO(doctor.get(asked["pictures"][1]).content)).size == (128, 128)

    members = check_travels(model, away, sick, folder, work_off)
    for place, value, cause in (
        ("folds/0/chose/architectures", "vgg16", "not among its settings"),
        ("folds/0/details/start", "weights.pt", "start"),
        ("thresholds/temperatures", [1], "temperatures"),
        ("method", "resnet3d", "its method"),
        ("method", "clam", "its encoder"),
    ):
        with pytest.raises(Refused, match=cause):
            read_manifest(changed(members, place, value))
    weights = save(load(members["fold-0.safetensors"]) | {"background": np.array(2)})
    manifest = changed(members, "members/fold-0.safetensors", hashlib.sha256(weights).hexdigest())
    check_import_fails(members | {"manifest.json": manifest, "fold-0.safetensors": weights}, away, folder, work_off)
    assert "probability" in check_assists_a_reader(experiment, member, signed_in)[0]["patches"]["highest"][0]
    report = doctor.get(f"/second-opinions/{sick.pk}/report/").text
    assert f"Probability of {sick.result['predicted']}: sick" in report and "attended" not in report


def test_subtask_guided_mil(subtask_experiment, away, folder, work_off, member, signed_in):
    experiment = subtask_experiment
    model = publish(experiment, "Subtasks", "Synthetic dots.", None)
    assert model.record["headline"] == experiment.headline
    assert "9 bags of 70 × 128 px" in signed_in(member("pathologist")).get(f"/models/{model.pk}/").text

    slides = [*away.slides.exclude(name="brown").order_by("name"), experiment.cohort.slides.get(name="005.DX1")]
    sick, well, known = opinions_of(model, slides, work_off)
    held_out = next(rating for rating in results.ratings_of(experiment) if rating.case_id == "005")
    assert known.result["probabilities"] == pytest.approx(held_out.probabilities, abs=1e-3)
    assert (sick.result["predicted"], sick.result["flag"]) == ("tumour", "")
    doctor = signed_in(member("pathologist", of=away))
    for page in ("", "report/"):
        assert "Check this one by eye" in doctor.get(f"/second-opinions/{well.pk}/{page}").text
    opinion = doctor.get(f"/api/slides/{sick.slide_id}/opinions/c{sick.pk}/").json()
    assert [layer["key"] for layer in opinion["layers"]] == ["attention", "cell-type", "risk", "uncertainty"]
    assert (opinion["heatmaps_url"], opinion["grad_cam_url"]) == (None, None)
    assert sick.result["slides"][0]["attention"] == pytest.approx(1)

    members = check_travels(model, away, sick, folder, work_off)
    assert "Flagged</" in doctor.get(f"/model-runs/{away.model_runs.get().pk}/?tab=cases").text
    for place, value in (("architecture", "hf-hub:owner/name"), ("marked", ["Other"]), ("patch_px", 10**6)):
        with pytest.raises(Refused, match="cannot be used"):
            read_manifest(changed(members, f"folds/0/details/cell/{place}", value))
    manifest = changed(members, "folds/0/details/cell/patch_px", 1024)
    check_import_fails(members | {"manifest.json": manifest}, away, folder, work_off)
    assert any(each["notes"] for each in check_assists_a_reader(experiment, member, signed_in))
    compared = compare([experiment, simulated_experiment(experiment.task, folds=2)]).evaluation
    assert (compared["cases"], len(compared["raters"])) == (12, 2)


def test_what_a_borrowed_classifier_saw_is_known(cohort, folder, work_off):
    other, quick = Cohort.objects.create(name="Other"), {"design": "fixed-split", "mpp": 1, "start": "random"}
    for n in range(10):  # the same ids as the cohort's, but other patients
        labels, pixels = {"diagnosis": ("benign", "tumour")[n % 2]}, picture(f"other {n}", n % 2)
        make_slide(other, folder, f"other-{n}", f"{n:03}", "East", pixels, labels=labels)
    lender = trained(work_off, patch_cnn.planned(other.tasks.get(), **quick))
    Experiment.objects.update(name="Secret lender")
    [fold], source = results.splits_of(lender), f"experiment-{lender.pk}"
    settings = {"cell_source": source, "risk_source": source, "tile_width": 128, "tile_height": 128}
    experiment = trained(work_off, subtask.planned(fill(cohort, folder), features="cached", **settings))
    delete_experiment(lender, None)
    model = publish(experiment, "Borrower", "Synthetic dots.", None)
    memory = Memory(model)
    for case in other.cases.all():
        for known in (memory.recognise([], case), memory.recognise([case.slides.get().digest])):
            assert known.folds == ([0] if case.name in fold.test else [])
    tested = cohort.cases.filter(name__in=experiment.folds.get().test)
    assert {case.name for case in tested} & set(fold.train)
    assert all(memory.recognise([], case).folds == [0] for case in tested)
    manifest = zipfile.ZipFile(io.BytesIO(b"".join(export_bundle(model, None)))).read("manifest.json").decode()
    assert other.slides.get(case__name=fold.train[0]).digest in manifest and "Secret" not in manifest


@pytest.mark.parametrize("method", ["resnet3d", "logistic"])
def test_models_of_scans_and_tables_are_not_published(cohort, member, signed_in, method):
    experiment, client = simulated_experiment(simulated_task(cohort, 12), folds=2), signed_in(member("researcher"))
    assert "/publish/" in client.get(start := f"/cohorts/{cohort.pk}/second-opinion/").text
    Experiment.objects.update(method=method)
    assert "/publish/" not in client.get(start).text
    answer = client.post("/api/models/", {"experiment": experiment.pk, "name": "M", "intended_use": "None"})
    assert answer.status_code == 400 and "given on slides only" in answer.text


def test_a_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, 5000)
    labels = (random.random(5000) < 1 / (1 + np.exp(-odds))).astype(int)
    logits = np.column_stack([np.zeros(5000), 3 * odds])
    assert best_temperature(logits, labels, np.ones(5000)) == pytest.approx(3, rel=0.08)


@pytest.mark.thorough
def test_a_bundle_larger_than_any_request_is_imported_in_the_browser(
    transactional_db, subtask_experiment, away, member, request, tmp_path
):
    model, file = publish(subtask_experiment, "Subtasks", "Synthetic dots.", None), tmp_path / "model.coverslip"
    file.write_bytes(b"".join(export_bundle(model, None)))
    assert file.stat().st_size > MAX_BYTES
    page = request.getfixturevalue("open_page")(member("researcher", of=away))
    page.goto(f"/cohorts/{away.pk}/second-opinion/import/")
    page.get_by_label("Name").fill("Theirs")
    choose(page, file)
    expect(page.get_by_role("heading", name="Theirs")).to_be_visible(timeout=300_000)
    assert away.published_models.get().thresholds == model.thresholds


@pytest.mark.thorough
def test_a_click_on_a_second_opinion_shows_grad_cams(
    transactional_db, patch_experiment, away, work_off, member, request
):
    model = publish(patch_experiment, "Patches", "Synthetic dots.", None)
    [sick] = opinions_of(model, away.slides.filter(name="sick"), work_off)
    page = request.getfixturevalue("open_page")(member("pathologist", of=away))
    page.goto(f"/second-opinions/{sick.pk}/")
    expect(page.get_by_role("heading", name="Highest probability of")).to_be_visible(timeout=120_000)
    expect(page.get_by_role("button", name="Smooth")).to_be_hidden()
    page.locator(".stage").click()
    expect(page.locator(".grad-cams figure")).to_have_count(3, timeout=120_000)
