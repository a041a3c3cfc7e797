"""The experiment job: inputs, then each fold, then scores. Whatever an earlier attempt finished is kept.

Idle workers help with the inputs, which they leave in the cache, and with whole folds.
"""

import logging
import math
import platform
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

from django.utils.module_loading import import_string

from analytics.targets import Target
from cases import store
from cases.bulk import batches, update_rows
from cases.errors import Refused, refusing
from jobs import sharing
from jobs.running import Run
from slides.copies import pictures_of
from training import files, results
from training.concluding import conclude
from training.encoders.remarks import with_stain_warning
from training.families.learner import Learner, Outcome
from training.learning import splits
from training.learning.designs import FineTune, PerSite
from training.learning.examples import Epoch, TrainingError
from training.learning.feature_files import FeatureError
from training.models import TAKING_PART, Enrolment, Experiment, Fold, Prediction, SidePrediction

logger = logging.getLogger(__name__)

RECORDED_PACKAGES = ("coverslip", "torch", "numpy", "openslide-python", "opencv-python-headless", "scipy")
LIVE_CURVES = 10
PARTS_PER_WORKER = 8  # so that none is left with much to do alone at the end
MOST_ROWS_PER_PART = 100


def run_experiment(run: Run) -> None:
    experiment, learner = _open(run)
    rows = _gather(run, experiment, learner)
    folds = list(experiment.folds.all())
    if not all(fold.trained for fold in folds):
        run.stage("Loading the inputs")
        with refusing(TrainingError, FeatureError):
            _CrossValidation(run, experiment, learner, rows, folds).train_remaining()
    run.stage("Scoring")
    conclude(experiment)
    with run.saving():
        experiment.save(update_fields=["headline"])


def help_prepare(run: Run) -> None:
    experiment, learner = _open(run)
    for ids in sharing.parts_for(run):
        _prepare_part(run, experiment, learner, ids)


def help_train(run: Run) -> None:
    experiment, learner = _open(run)
    rows, training = list(experiment.enrolments.filter(TAKING_PART).select_related("slide")), None
    with refusing(TrainingError, FeatureError):
        for index in sharing.parts_for(run):
            training = training or _CrossValidation(run, experiment, learner, rows, list(experiment.folds.all()))
            training.train(index)


def _open(run: Run) -> tuple[Experiment, Learner]:
    experiment = Experiment.objects.get(job=run.job.leader_id or run.job.pk)
    return experiment, import_string(experiment.family.learner)(run, experiment)


def _prepare_with_helpers(run: Run, experiment: Experiment, learner: Learner, ids: list[int], workers: int) -> None:
    size = min(math.ceil(len(ids) / (workers * PARTS_PER_WORKER)), MOST_ROWS_PER_PART)
    noun, done = f"{experiment.family.noun}s", 0
    run.stage(f"Reading {noun} on up to {workers} workers", len(ids), noun)
    for part in sharing.share_out(run, "experiment-inputs", list(batches(ids, size))):
        before, done = done, len(ids) - sum(map(len, sharing.parts_left(run)))
        run.advance(done - before)
        if part:
            _prepare_part(run, experiment, learner, part)


def _prepare_part(run: Run, experiment: Experiment, learner: Learner, ids: list[int]) -> None:
    """Only fills the cache. What becomes of each row is settled by `_gather`, the same way whoever helped."""
    with run.muted():
        learner.prepare(list(experiment.enrolments.filter(pk__in=ids).select_related("slide")))
    logger.info("Read %s of the %ss on %s", len(ids), experiment.family.noun, run.job.worker)


def _gather(run: Run, experiment: Experiment, learner: Learner) -> list[Enrolment]:
    """The rows that take part, each with its inputs in the cache."""
    rows, noun = list(experiment.enrolments.filter(left_out="").select_related("slide")), experiment.family.noun
    if not experiment.inputs_key and (others := sharing.other_workers(run)):
        _prepare_with_helpers(run, experiment, learner, [row.pk for row in rows], others + 1)
    versions = learner.prepare(rows)
    usable = [row for row in rows if not row.failure]
    if len(usable) <= len(rows) / 2:
        example = next(row for row in rows if row.failure)
        raise Refused(
            f"Only {len(usable)} of {len(rows)} {noun}s could be read. "
            f"{example.slide_name or example.case_name}: {example.failure}"
        )
    _check_folds_survive(experiment, usable)

    inputs_key = store.fingerprint([(row.pk, row.features_key) for row in usable])
    superseded = files.run_folder(experiment) if experiment.inputs_key not in ("", inputs_key) else None
    with run.saving():
        update_rows(rows, ["failure", "features_key", "patches", "mpp", "stain_fault"])
        if superseded:  # finished folds learnt from other inputs than the remaining ones would
            Prediction.objects.filter(fold__experiment=experiment).delete()
            SidePrediction.objects.filter(fold__experiment=experiment).delete()
            experiment.folds.update(history=None, best_epoch=None)
        experiment.inputs_key, experiment.warnings = inputs_key, with_stain_warning(experiment.warnings, usable)
        experiment.versions = {
            "python": platform.python_version(),
            **{package: version(package) for package in RECORDED_PACKAGES},
            **versions,
        }
        experiment.save(update_fields=["inputs_key", "versions", "warnings"])
    if superseded:
        shutil.rmtree(superseded, ignore_errors=True)
    return usable


def _check_folds_survive(experiment: Experiment, usable: list[Enrolment]) -> None:
    target, noun = Target(**experiment.target), experiment.family.noun
    for fold in experiment.folds.all():
        train = set(fold.train)
        if lost := set(target.classes) - {target.class_of[row.label] for row in usable if row.case_name in train}:
            raise Refused(
                f"{fold} has no readable {noun} of {min(lost)} to train on. The job's log says which {noun}s failed."
            )


class _CrossValidation:
    def __init__(
        self, run: Run, experiment: Experiment, learner: Learner, rows: list[Enrolment], folds: list[Fold]
    ) -> None:
        self.run, self.experiment, self.learner, self.folds = run, experiment, learner, folds
        self.settings, self.target = experiment.method_settings(), Target(**experiment.target)
        self.rows, self.site_of = rows, {row.case_name: row.site for row in rows}
        self.tunes = self.settings.design == FineTune.name
        self.bags: dict[str, list[Enrolment]] = defaultdict(list)
        for row in rows:
            self.bags[row.slide_name if self.settings.unit == "slide" else row.case_name].append(row)
        learner.begin(self.bags)

    def train_remaining(self) -> None:
        epochs = self.learner.epochs + self.tunes * self.settings.tune_epochs
        untrained = [index for index, fold in enumerate(self.folds) if not fold.trained]
        shown = None
        for index in sharing.share_out(self.run, "experiment-folds", untrained):
            count, left = len(self.folds), len(sharing.parts_left(self.run))
            stage = f"Waiting for other workers to finish {left} of {count} folds"
            if index is not None:
                stage = f"Training fold {index + 1} of {count} on {self.learner.device_name}"
            if stage != shown:
                self.run.stage(shown := stage, count * epochs, "epochs", (count - left) * epochs)
            if index is not None:
                self.train(index)

    def train(self, index: int) -> None:
        fold = self.folds[index]
        fold.refresh_from_db(fields=["history"])  # a helper may have died just after saving it
        if not fold.trained:
            self._train(fold, [each for each in self.folds[:index] if each.trained])
            logger.info("Trained fold %s of %s on %s", index + 1, len(self.folds), self.run.job.worker)

    def _train(self, fold: Fold, earlier: list[Fold]) -> None:
        split = results.split_of(fold, self.site_of)
        checkpoint = files.checkpoint_path(self.experiment, fold)
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        history: list[dict[str, float]] = []
        curves = [results.loss_curve(done, done.history or []) for done in earlier[1 - LIVE_CURVES :]]

        def on_epoch(epoch: Epoch) -> None:
            history.append(asdict(epoch))
            self.run.show(curves=[*curves, results.loss_curve(fold, history)])
            self.run.advance()

        # A fold that is fine-tuned meets its own site only afterwards.
        later = {name for name, site in self.site_of.items() if self.tunes and site == fold.site}
        train, validation = (tuple(n for n in names if n not in later) for names in (split.train, split.validation))
        model = self.learner.train(replace(split, train=train, validation=validation), checkpoint, on_epoch)
        aside = [
            SidePrediction(**self._facts(fold, each))
            for each in self.learner.predict(model, split.test if self.tunes else self._at_other_sites(fold))
        ]
        if self.tunes:
            model = self.learner.fine_tune(model, split, later.intersection(split.train), self.run.advance)
        with store.writing(files.weights_path(self.experiment, fold)) as draft:
            self.learner.save(model, draft)
        predictions = list(self._predict(fold, model, split))
        with self.run.saving():
            Prediction.objects.bulk_create(predictions)
            SidePrediction.objects.bulk_create(aside)
            fold.history, fold.best_epoch = self.learner.history(model, history), model.best_epoch
            fold.save(update_fields=["history", "best_epoch"])
        for path in checkpoint.parent.glob(f"{checkpoint.stem}*"):  # a learner may keep several
            path.unlink(missing_ok=True)

    def _predict(self, fold: Fold, model: Any, split: splits.Fold) -> Iterable[Prediction]:
        for tested, case_names in ((True, split.test), (False, split.validation)):
            for each in self.learner.predict(model, case_names, tested and fold.repeat == results.OVERLAY_REPEAT):
                yield Prediction(**self._facts(fold, each), tested=tested, details=each.details)

    def _at_other_sites(self, fold: Fold) -> set[str]:
        """A site's folds share out the other sites' cases, so that no cell of the matrix has an ensemble's edge."""
        if self.settings.design != PerSite.name:
            return set()
        by_site = defaultdict(list)
        for each in self.folds:
            if each.repeat == fold.repeat:
                by_site[each.site].append(each)
        own = by_site.pop(fold.site)
        # Whole folds, which are stratified: a model that got mostly one class would bias the pooled AUC.
        matching = [each for folds in by_site.values() for each in folds[own.index(fold) :: len(own)]]
        tested = {name for each in matching for name in each.test if name in self.site_of}
        picture = pictures_of(self.experiment.cohort_id)
        seen = {picture.get(row.digest, row.digest) for row in self.rows if row.digest and row.site == fold.site}
        copies = {row.case_name for row in self.rows if picture.get(row.digest, row.digest) in seen}
        return tested - copies

    def _facts(self, fold: Fold, outcome: Outcome) -> dict[str, Any]:
        row = self.bags[outcome.key][0]
        slide_name = row.slide_name if self.settings.unit == "slide" else ""
        names = {"case_name": row.case_name, "slide_name": slide_name, "site": row.site}
        truth = self.target.class_of[row.label]
        return {"fold": fold, "truth": truth, "probabilities": outcome.probabilities.tolist(), **names}
