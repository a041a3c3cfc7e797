import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import timm
from django.conf import settings
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from safetensors.numpy import load, save
from safetensors.torch import save_file

from cases import store
from cases.errors import Refused
from cases.models import AuditEvent, Cohort
from jobs.models import Job
from slides.uploads import transfer
from tests.factories import make_slide
from tests.processes import coverslip, running
from tests.slides.synthetic import write_slide
from tests.training.cohorts import picture, start
from training.encoders.keeping import add_trained_encoder, facts_of
from training.encoders.models import StoredEncoder
from training.encoders.registry import Entry
from training.learning.encoders import ENCODERS
from training.patch_scores import PatchScores
from training.published import consulting, external
from training.published.bundles_export import export_bundle, weights_travel
from training.published.bundles_import import import_bundle
from training.published.models import PublishedModel
from training.published.publishing import publish

MAKE_COHORT = (
    "from coverslip.startup import start; start(); from cases.models import Cohort; Cohort.objects.create(name='Away')"
)


@pytest.fixture
def trained(cohort, folder, member, work_off):
    """trained(own) publishes a stain-normalised model, on the cohort's own encoder or on a preset."""
    slides = []
    for n in range(13):
        pixels, labels = picture(str(n), n % 2), {"diagnosis": ("benign", "tumour")[n % 2]}
        slides.append(make_slide(cohort, folder, f"SLIDE-{n}", f"PATIENT-{n}", pixels=pixels, labels=labels))
    user = member("researcher", "dr.maker")

    def make(own):
        encoder = "resnet18"
        if own:
            weights = timm.create_model("resnet18", channels=(8, 8, 8, 8), num_classes=0).state_dict()
            save_file(weights, path := folder / "own.safetensors", {"from": f"{folder} PATIENT-12 dr.maker"})
            encoder = add_trained_encoder(cohort, "Ours", path, "resnet18", slides[12:]).key
        experiment = start(cohort.tasks.get(), encoder=encoder, stain_normalisation="macenko" if own else "reinhard")
        work_off()
        experiment.refresh_from_db()
        experiment.warnings += ["Cases PATIENT-1 and PATIENT-2 share slides.", "Site explains the label. Beware."]
        return publish(experiment, f"Dots on {'ours' if own else 'a preset'}", "Synthetic dots.", user)

    cohort.tasks.update(positive="tumour")
    return make


def exported(model):
    return b"".join(export_bundle(model, None))


def files_in_store():
    return {path for root in (store.kept_root(), store.cache_root()) for path in root.rglob("*") if path.is_file()}


def test_another_installation_gives_the_same_opinions(transactional_db, trained, folder, tmp_path, work_off):
    away = {"env": os.environ | {"COVERSLIP_HOME": str(tmp_path / "home"), "COVERSLIP_DATABASE_URL": ""}}
    subprocess.run([sys.executable, "-c", MAKE_COHORT], check=True, **away)
    brown = (picture("brown", False)[..., [0, 1, 1]] * [0.8, 0.8, 0.4]).astype(np.uint8)
    new = {"new": picture("new", True), "brown": brown}
    paths = [str(write_slide(folder / f"{name}.svs", pixels, 0.5)) for name, pixels in new.items()]
    paths += [str(folder / "SLIDE-5.svs"), str(folder / "SLIDE-12.svs")]
    with running("worker", **away):
        for own in (False, True):
            model, file = trained(own), tmp_path / f"{own}.coverslip"
            coverslip("bundle", "export", model.name, file)
            content = file.read_bytes()
            for secret in ("PATIENT-", "SLIDE-", "dr.maker", str(folder), str(settings.HOME), "__metadata__"):
                assert secret.encode() not in content, secret
            assert b"Site explains the label. Beware." in content and content == exported(model)
            assert ("encoder.safetensors" in zipfile.ZipFile(file).namelist()) == own
            assert "Imported" in coverslip("bundle", "import", "Away", file, **away).stdout

            job = consulting.judge_files_later(model, paths, None)
            work_off()
            job.refresh_from_db()
            there = json.loads(coverslip("predict", model.name, *paths, "--json", check=False, **away).stdout)["slides"]
            for ours, theirs in zip(job.result, there, strict=True):
                assert theirs["error"] == ours["error"]
                if not ours["error"]:
                    assert theirs["novelty"] == pytest.approx(ours["novelty"]) and theirs["similar_cases"] == []
                    assert theirs["probabilities"] == pytest.approx(ours["probabilities"], abs=1e-6)
                    for key in ("predicted", "uncertain", "unlike_training", "seen"):
                        assert theirs[key] == ours[key], key
            assert [len(each["folds"]) for each in there[:3]] == [2, 2, 1]
            assert ("Every fold" in (there[3]["error"] or "")) == own


def test_pages_api_and_refusals(trained, cohort, folder, member, signed_in, work_off):
    model, away = trained(own=True), Cohort.objects.create(name="Away")
    maker, taker = signed_in(member("researcher")), signed_in(member("researcher", of=away))
    doctor, admin = signed_in(member("pathologist")), signed_in(member("admin", of=away))
    page, api = f"/models/{model.pk}/export/", f"/api/model-bundles/{model.pk}/"
    assert [doctor.post(page).status_code, doctor.get(api).status_code, taker.get(api).status_code] == [403, 404, 404]
    assert "The weights of Ours" in maker.get(page).text
    content = b"".join(maker.post(page).streaming_content)
    assert content == b"".join(maker.get(api).streaming_content)
    assert AuditEvent.objects.filter(action="exported", subject="dots-on-ours.coverslip").count() == 2

    before = files_in_store()
    for cause, bad in spoilt(content):
        answer = taker.post("/api/model-bundles/", {"cohort": away.pk, "file": SimpleUploadedFile("m", bad)})
        work_off(check=False)
        job = Job.objects.get(pk=answer.json()["job"]["id"]) if answer.status_code == 202 else None
        assert cause in (job.error if job else answer.text) and (not job or job.state == "failed"), cause
        assert files_in_store() == before and not away.published_models.exists() and not away.encoders.exists(), cause

    form = f"/cohorts/{away.pk}/second-opinion/import/"
    uploader = User.objects.get(pk=taker.session["_auth_user_id"])

    def sent(data, size=None):
        upload = transfer.begin(away, uploader, "m.coverslip", size or len(data))
        transfer.append(upload, 0, io.BytesIO(data).read)
        return {"upload": upload.pk}

    assert "damaged" in taker.post(form, sent(content[:1000])).text and not away.uploads.exists()
    assert "not complete" in taker.post(form, sent(content[:1000], len(content))).text
    away.uploads.get().delete()
    whole = sent(content)
    assert "not complete" in admin.post(form, whole).text  # it is someone else's
    assert "need not be sent again" in taker.post(form, whole | {"name": "7"}).text
    waiting = taker.post(form, whole).url
    work_off()
    assert not away.uploads.exists()
    copy, card = away.published_models.get(), taker.get(waiting, follow=True).text
    assert "It was imported. Its figures are its makers" in card and copy.experiment is None
    assert away.encoders.get().seen_digests == cohort.encoders.get().seen_digests != []

    (file := folder / "m.coverslip").write_bytes(content)
    before, events = files_in_store(), AuditEvent.objects.count()
    again = taker.post("/api/model-bundles/", {"cohort": away.pk, "file": SimpleUploadedFile("m", content)})
    assert again.json()["model"] == copy.pk
    assert admin.post("/api/model-bundles/", {"cohort": away.pk, "path": file}).json()["model"] == copy.pk
    assert (files_in_store(), AuditEvent.objects.count(), PublishedModel.objects.count()) == (before, events, 2)
    assert taker.post(form, sent(content)).url == f"/models/{copy.pk}/" and not away.uploads.exists()
    assert taker.post("/api/model-bundles/", {"cohort": away.pk, "path": file}).status_code == 403
    assert "no such file" in admin.post(form, {"path": __file__}).text
    with pytest.raises(Refused, match="already called"):
        import_bundle(cohort, None, file)

    seen = make_slide(away, folder, "renamed", pixels=picture("5", True), labels={"diagnosis": "tumour"})
    seen.digest = cohort.slides.get(name="SLIDE-5").digest
    seen.save()
    new = make_slide(away, folder, "PATIENT-3", pixels=picture("new", False), labels={"diagnosis": "benign"})
    run = external.start_run(copy, away, None, None)
    opinions = [consulting.consult(each, new, None, other_patient=True) for each in (model, copy)]
    work_off()
    run.refresh_from_db()
    assert [row["case_id"] for row in (*run.left_out, *run.predictions)] == ["renamed", "PATIENT-3"]
    ours, theirs = (vars(PatchScores.load(each.scores_path(new.pk))) for each in opinions)
    np.testing.assert_equal(theirs, ours)
    assert "Most similar" not in taker.get(f"/second-opinions/{opinions[1].pk}/").text
    assert "Makers' record" in taker.get(f"/second-opinions/{opinions[1].pk}/report/").text
    assert taker.get(f"/model-runs/{run.pk}/").status_code == 200

    # An encoder whose weights stay at home is found by its fingerprint, in a cohort that has it.
    cohort.encoders.update(source="owner/name")
    file.write_bytes(exported(model))
    assert "encoder.safetensors" not in zipfile.ZipFile(file).namelist()
    jobs = [import_bundle(each, None, file, "Again") for each in (away, cohort)]
    work_off(check=False)
    found, kept = (Job.objects.get(pk=job.pk) for job in jobs)
    assert "needs the encoder Ours" in found.error
    assert PublishedModel.objects.get(pk=kept.result["model"]).encoder == model.encoder


def spoilt(content):
    """Bad bundles, each with a part of its refusal."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    good = {name: archive.read(name) for name in archive.namelist()}

    def packed(members, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as out:
            for name, data in members.items():
                out.writestr(name, data)
        return buffer.getvalue()

    def changed(place, value, **members):
        manifest = inner = json.loads(good["manifest.json"])
        *parents, last = place.split("/")
        for key in parents:
            inner = inner[key]
        inner[last] = value
        return packed(good | members | {"manifest.json": json.dumps(manifest)})

    def replaced(name, data):
        return changed(f"members/{name}", hashlib.sha256(data).hexdigest(), **{name: data})

    fold, middle = load(good["fold-1.safetensors"]), content.index(good["fold-1.safetensors"][-64:])
    yield "not a model bundle", b"slide_id,label"
    yield "cut short", content[:-100]
    yield "damaged", content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    yield "damaged", packed({f"{n:0200}": b"" for n in range(5000)} | good)
    yield "compression", packed(good, zipfile.ZIP_DEFLATED)
    yield "over the limit", packed(good | {"manifest.json": good["manifest.json"] + b" " * (32 << 20)})
    yield "cannot be used", packed(good | {"manifest.json": b"[" * 100_000})
    yield "lacks fold-1", packed({name: data for name, data in good.items() if name != "fold-1.safetensors"})
    yield "has changed", packed(good | {"fold-1.safetensors": good["fold-0.safetensors"]})
    yield "does not belong", packed(good | {"../fold-0.safetensors": b""})
    yield "does not list", changed("members/..", "0" * 64)
    yield "Upgrade it", changed("version", 2)
    yield "its method", changed("method", "training.learning.clam")
    yield "presets", changed("encoder/preset", "owner/name")
    yield "timm_id", changed("encoder/network/timm_id", "hf-hub:owner/name")
    yield "repository", changed("encoder/network/repository", "owner/name")
    yield "checkpoint_path", changed("encoder/network/options/checkpoint_path", "weights.pt")
    yield "hidden_width", changed("settings/hidden_width", 10**9)
    yield "not one of the classes", changed("target/positive", "other")
    yield "stain normalisation", changed("encoder/fingerprint", "0" * 16 + "+macenko0")
    yield "figures cannot be shown", changed("performance/task", [])
    yield "weights do not fit", changed("encoder/network/width", 9)
    yield "weights do not fit", replaced("encoder.safetensors", b"not tensors")
    yield "novelty.safetensors does not fit", replaced("novelty.safetensors", save({"embeddings": np.zeros((2, 8))}))
    yield "fold-0.safetensors does not fit", changed("settings/hidden_width", 32)
    yield (
        "fold-1.safetensors does not fit",
        replaced("fold-1.safetensors", save({k: v * np.nan for k, v in fold.items()})),
    )


@pytest.mark.parametrize(
    ("like", "source", "travels"),
    [
        ("resnet50", "", True),
        ("resnet50", "/roots/retccl.PTH", True),
        ("uni2-h", "/roots/pytorch_model.bin", False),
        ("resnet50", "/roots/downloaded", False),
        ("resnet50", "owner/name.bin", False),
    ],
)
def test_weights_that_may_be_gated_stay(like, source, travels):
    facts = facts_of(replace(ENCODERS[like], gated=False, repository=""))
    assert weights_travel(Entry.of(StoredEncoder(key="k", title="T", source=source, facts=facts))) == travels
