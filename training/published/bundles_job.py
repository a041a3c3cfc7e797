"""The job that imports a bundle. It tries every part out, and then keeps all of them or none."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from django.utils.module_loading import import_string
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from cases import audit, store
from cases.errors import Refused, refusing
from cases.models import Cohort
from jobs.running import Run
from training.encoders.keeping import copy_encoder, keep_encoder
from training.encoders.models import StoredEncoder
from training.encoders.registry import Entry, encoder_by_key, encoders_for
from training.features import stain_mark
from training.learning.encoders import EncoderError, EncoderPreset
from training.learning.extraction import Encoder
from training.learning.fold_model import FoldModel
from training.learning.methods import METHODS
from training.published import bundles_manifest, card
from training.published.bundles_archive import open_bundle
from training.published.bundles_import import imported_before, refuse_name, use_up, workspace
from training.published.bundles_manifest import ENCODER, NOVELTY, Manifest, fold_member
from training.published.models import PublishedModel, SeenSlide

FLOATS = (torch.float32, torch.float64)
CHANNELS = 3


def import_bundle(run: Run, path: str, digest: str, name: str, upload: str | None = None) -> dict[str, int]:
    cohort = run.job.cohort
    workspace().mkdir(parents=True, exist_ok=True)
    with run.using_up(partial(use_up, Path(path), upload)):
        if model := imported_before(cohort, digest):
            return {"model": model.pk}
        run.stage("Checking the bundle")
        with open_bundle(Path(path)) as bundle, TemporaryDirectory(dir=workspace()) as folder:
            if bundle.digest != digest:
                raise Refused("The file has been replaced. Import it again.")
            bundle.unpack(Path(folder))
            return {"model": _keep(run, bundle.manifest, Path(folder), digest, name).pk}


def _keep(run: Run, manifest: Manifest, folder: Path, digest: str, name: str) -> PublishedModel:
    cohort, user = run.job.cohort, run.job.user
    entry, mark = None, ""
    if manifest.encoder:
        run.stage("Trying the encoder out")
        entry, mark = _encoder(cohort, manifest, manifest.encoder, folder)
    model = PublishedModel(
        cohort=cohort,
        name=name,
        published_by=user.get_username() if user else "command line",
        folds=[fold.name for fold in manifest.folds],
        record=manifest.record.model_dump()
        | {"imported": {"bundle": digest, "published_on": manifest.published_on.isoformat()}},
        **manifest.model_dump(include={"intended_use", "method", "target", "inclusion", "thresholds"}),
    )
    run.stage("Trying the model out")
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, model.kept_folder, ignore_errors=True)
        _keep_embeddings(model, manifest, folder, entry.preset.width if entry else manifest.family.embedding_width)
        _keep_performance(model, manifest)
        for index in range(len(manifest.folds)):
            with _must_fit(f"{fold_member(index)} does not fit its method, classes and encoder"):
                _try_fold_out(manifest, _fold(manifest, folder, index, entry, mark))
        # Gigabytes may be written here, so not while the database is locked.
        encoder = None
        if manifest.encoder and entry and not entry.key:
            origin, seen = StoredEncoder.Origin.ADDED, manifest.encoder.seen
            encoder = copy_encoder(cohort, entry.preset, folder / ENCODER, origin, {}, seen)
            undo.callback(shutil.rmtree, encoder.kept_folder, ignore_errors=True)
            entry = Entry.of(encoder)
        for index in range(len(manifest.folds)):
            fold = _fold(manifest, folder, index, entry, mark)
            fold.save(model.weights_path(index))
        with run.saving():
            refuse_name(cohort, name)
            if encoder:
                keep_encoder(encoder, user)
            model.settings = manifest.settings_with(entry.key if entry else "").model_dump()
            model.encoder = fold.encoder
            model.save()
            SeenSlide.objects.bulk_create(_seen(model, manifest), batch_size=500)
            audit.record(user, "imported", f"model {name}, from bundle {digest[:12]}", cohort)
        undo.pop_all()
    return model


def _encoder(cohort: Cohort, manifest: Manifest, wanted: bundles_manifest.Encoder, folder: Path) -> tuple[Entry, str]:
    """With the part of its fingerprint that follows its key. One that is still to be kept has no key."""
    stain = stain_mark(manifest.settings_with("").stain_normalisation)
    weights, plus, makers_stain = wanted.fingerprint.partition("+")
    if plus + makers_stain != stain:
        raise Refused("The model was made with another version of stain normalisation. Use its makers' Coverslip.")
    if wanted.preset:
        entry = encoder_by_key(wanted.preset)
        with refusing(EncoderError):
            if _weights_mark(entry.preset) != weights:
                raise Refused(
                    f"This installation's weights for {entry.title} are not those that the model learnt from. "
                    "Use the same revision as its makers."
                )
        return entry, weights + stain
    own = [entry for entry in encoders_for(cohort).values() if entry.stored and not entry.imported]
    if wanted.network:
        with _must_fit("encoder's weights do not fit its description"):
            facts = {"name": "", "title": wanted.title, "weights_path": str(folder / ENCODER)}
            facts["description"] = "It came with an imported model."
            preset = EncoderPreset.from_json(wanted.network.model_dump(exclude_unset=True) | facts)
            weights = _try_out(preset)
        own = [each for each in own if each.preset.width == preset.width and each.seen_digests >= set(wanted.seen)]
    for entry in own:
        with suppress(EncoderError):
            if _weights_mark(entry.preset) == weights:
                return entry, weights + stain
    if not wanted.network:
        raise Refused(
            f"The model needs the encoder {wanted.title}, whose weights bundles do not carry. Add the same one as its "
            "makers did under Encoders, then import it again."
        )
    return Entry(preset), weights + stain


def _weights_mark(preset: EncoderPreset) -> str:
    return Encoder.load(preset, "cpu").fingerprint.rpartition("-")[2]


def _try_out(preset: EncoderPreset) -> str:
    if not preset.stages:
        from training.learning.architectures import fitted  # timm takes seconds to import

        fitted(preset, load_file(preset.weights_path))  # before a network of the stated size takes any memory
    encoder = Encoder.load(preset, "cpu")
    features = encoder.encode(encoder.empty_batch(1).fill_(200))
    if features.shape != (1, preset.width) or not features.isfinite().all():
        raise ValueError
    return encoder.fingerprint.rpartition("-")[2]


def _fold(manifest: Manifest, folder: Path, index: int, entry: Entry | None, mark: str) -> FoldModel:
    fold = manifest.folds[index]
    return FoldModel(
        method=manifest.method,
        settings=manifest.settings_with(entry.key if entry else "", fold),
        n_classes=len(manifest.predicts.classes),
        width=entry.preset.width if entry else CHANNELS,
        encoder=f"{entry.key}-{mark}" if entry else "",
        best_epoch=fold.best_epoch,
        history=[],
        temperature=fold.temperature,
        weights=load_file(folder / fold_member(index)),
        details=manifest.details_of(fold),
    )


def _try_fold_out(manifest: Manifest, fold: FoldModel) -> None:
    with torch.device("meta"):  # before a network of the stated size takes any memory
        wanted = METHODS[fold.method].load().build(fold.settings, fold.width, fold.n_classes, **fold.details)
    for name, tensor in wanted.state_dict().items():
        given, types = fold.weights[name], FLOATS if tensor.is_floating_point() else (tensor.dtype,)
        if given.shape != tensor.shape or given.dtype not in types or not given.to(tensor.dtype).isfinite().all():
            raise ValueError
    import_string(manifest.family.scorer).try_out(fold.network(torch.device("cpu")))


def _keep_embeddings(model: PublishedModel, manifest: Manifest, folder: Path, width: int) -> None:
    with _must_fit(f"{NOVELTY} does not fit its cases and encoder"):
        embeddings, rows = load_file(folder / NOVELTY)["embeddings"], [r for case in manifest.seen for r in case.rows]
        fits = embeddings.shape == (len(rows), width) and sorted(rows) == list(range(len(rows)))
        if not (fits and len(rows) > 1 and embeddings.dtype in FLOATS and embeddings.isfinite().all()):
            raise ValueError
    with store.writing(model.embeddings_path) as draft:
        save_file({"embeddings": embeddings}, draft)


def _keep_performance(model: PublishedModel, manifest: Manifest) -> None:
    with _must_fit("figures cannot be shown on a model card"):
        with store.writing(model.evaluation_path) as draft:
            draft.write_text(json.dumps(manifest.performance, allow_nan=False))
        for table in card.exhibits(model).values():
            table.shown  # noqa: B018 (formats every cell)


def _seen(model: PublishedModel, manifest: Manifest) -> Iterator[SeenSlide]:
    """Under names that no case here can have. A case's rows are read together, so its first holds its folds."""
    for number, case in enumerate(manifest.seen):
        for place, (digest, bag) in enumerate(zip_longest(case.digests, case.rows)):
            folds, name = [] if place else case.learnt_by, f"{model.key.hex}:{number}"
            yield SeenSlide(model=model, case_name=name, digest=digest or "", learnt_by=folds, bag=bag)


@contextmanager
def _must_fit(fault: str) -> Iterator[None]:
    faults = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
    try:
        yield
    except (*faults, SafetensorError) as error:
        raise Refused(f"The bundle's {fault}. Export it again.") from error
