"""The jobs in which a published model judges a case, a cohort or loose files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from cases.errors import Refused, refusing
from jobs.running import Run
from slides import preparation
from slides.imaging.discovery import slide_name
from slides.imaging.reader import SlideError
from slides.models import Slide
from training.families.scorer import Scored
from training.inference import Ensemble
from training.layers import key_patches
from training.learning.temperature import tempered
from training.published import doubt, external
from training.published.admission import Memory, Recognition, sort_out, why_unfit
from training.published.consulting import inputs_key
from training.published.models import CohortRun, Consultation, PublishedModel
from training.published.publishing import refuse_withdrawn
from training.site_audit import Bag, audit_bags

# More than a page shows, since some may be hidden from its reader.
NEAREST_KEPT = 30


class Judge:
    def __init__(self, model: PublishedModel, other_patients: bool = False) -> None:
        refuse_withdrawn(model)
        self.model, self.memory = model, Memory(model, other_patients)
        self._embeddings = load_file(model.embeddings_path)["embeddings"]
        self._ensembles: dict[tuple[int, ...], Ensemble] = {}

    def ensemble(self, folds: Sequence[int]) -> Ensemble:
        if (key := tuple(folds)) not in self._ensembles:
            self._ensembles[key] = Ensemble([self.model.weights_path(fold) for fold in folds])
        return self._ensembles[key]

    def judge(self, run: Run, bag: Sequence[Any], known: Recognition) -> tuple[dict[str, Any], Scored]:
        """`bag` is what the ensemble has read of each slide. Raises SlideError if one proves unreadable."""
        classes, limits = self.model.predicts.classes, doubt.Thresholds(**self.model.thresholds)
        scored = self.ensemble(known.folds).score(run, bag, classes)
        by_fold = scored.probabilities
        if limits.temperatures:
            by_fold = tempered(by_fold, np.array(limits.temperatures)[known.folds, None])
        others = np.setdiff1d(np.arange(len(self._embeddings)), known.own_bags)
        distances = doubt.distances(scored.embedding[None], self._embeddings[others])[0]
        novelty, why = float(doubt.novelty(distances)), doubt.why_uncertain(by_fold, limits.confidence)
        result = {
            "predicted": classes[by_fold.mean(0).argmax()],
            "probabilities": dict(zip(classes, by_fold.mean(0).tolist(), strict=True)),
            "folds": [
                {"index": fold, "name": self.model.folds[fold], "probabilities": dict(zip(classes, row, strict=True))}
                for fold, row in zip(known.folds, by_fold.tolist(), strict=True)
            ],
            "uncertain": bool(why),
            "why_uncertain": why,
            "flag": scored.flag,
            "unlike_training": novelty > limits.novelty,
            "novelty": novelty / max(limits.novelty, 1e-9),
            "seen": bool(known.how),
            "seen_how": known.how,
            "nearest": others[distances.argsort()[:NEAREST_KEPT]].tolist(),
        }
        return result, scored

    def record(
        self,
        run: Run,
        consultation: Consultation,
        bag: Mapping[Slide, Any],
        known: Recognition,
        left_out: Mapping[Slide, str],
    ) -> Scored:
        result, scored = self.judge(run, list(bag.values()), known)
        result["slides"] = []
        for slide, scores, share, anchors in zip(bag, scored.slides, scored.shares, scored.anchors, strict=True):
            scores.save(consultation.scores_path(slide.pk))
            facts = {"patches": len(scores.coords), "attention": share, "anchors": anchors}
            result["slides"].append({"id": slide.pk, "name": slide.name, "digest": slide.digest, **facts})
        result["left_out"] = [{"name": slide.name, "reason": reason} for slide, reason in left_out.items()]
        with run.saving():
            consultation.result = result
            consultation.save()
        return scored


def consult(run: Run, other_patient: bool = False) -> None:
    if (consultation := Consultation.objects.filter(job=run.job).first()) is None:
        raise Refused("The case has been deleted.")
    model, case = consultation.model, consultation.case
    # The job that is to prepare them may be waiting behind a whole cohort.
    if pending := list(case.slides.filter(state=Slide.State.PENDING).select_related("case__site")):
        preparation.prepare_all(run, pending)
    slides = list(case.slides.all())
    asked = next(slide for slide in slides if slide.pk == consultation.slide_id)
    if reason := why_unfit(model, asked):
        raise Refused(f"{asked} cannot be judged. {reason}")
    run.stage("Loading the model")
    judge = Judge(model, other_patient)
    known = judge.memory.recognise([slide.digest for slide in slides], case)
    known.refuse_without_folds()
    fit, left_out = sort_out(model, slides if model.unit == "case" else [asked])
    bag = _readable(fit, judge.ensemble(known.folds).read(run, fit), left_out)
    if not any(slide.digest == asked.digest for slide in bag):
        raise Refused(f"{asked} cannot be judged. {left_out[asked]}")
    run.stage("Scoring")
    consultation.inputs_key = inputs_key(slides)
    with refusing(SlideError):
        judge.record(run, consultation, bag, known, left_out)


def run_on_cohort(run: Run, other_patients: bool = False) -> None:
    whole = CohortRun.objects.get(job=run.job)
    if pending := list(whole.cohort.slides.filter(state=Slide.State.PENDING).select_related("case__site")):
        preparation.prepare_all(run, pending)
    run.stage("Loading the model")
    judge = Judge(whole.model, other_patients)
    subjects, left_out = external.enrol(whole, judge.memory)
    new = judge.memory.recognise([])
    found = judge.ensemble(new.folds).read(run, [slide for subject in subjects for slide in subject.slides])
    run.stage("Scoring", len(subjects), f"{whole.model.unit}s")
    earlier = {each.slide_id: each for each in whole.consultations.all()}
    predictions, bags = [], []
    for subject in subjects:
        failed: dict[Slide, str] = {}
        bag = _readable(subject.slides, found, failed)
        left_out += [external.omission(subject.case, slide, reason) for slide, reason in failed.items()]
        if bag:
            first = next(iter(bag))
            facts = {"cohort": whole.cohort, "model": whole.model, "job": run.job, "run": whole}
            consultation = earlier.get(first.pk) or Consultation(case=subject.case, slide=first, **facts)
            consultation.inputs_key = subject.inputs_key
            try:
                embedding = judge.record(run, consultation, bag, new, subject.unfit | failed).embedding
            except SlideError as error:
                left_out += [external.omission(subject.case, slide, str(error)) for slide in bag]
            else:
                bags.append(Bag(subject.case.name, subject.case.site.name, subject.truth or "", embedding))
                predictions.append(external.prediction(subject, consultation))
        run.advance()
    whole.predictions, whole.left_out = predictions, external.marking_whole_cases(left_out, predictions)
    if whole.task_name and predictions:
        whole.site_audit = audit_bags(bags, external.ratings_of(whole.model, predictions), whole.model.predicts)
    with run.saving():
        whole.save(update_fields=["predictions", "left_out", "site_audit"])
    external.Outcome(whole).prepare()


def judge_files(run: Run, model: int, paths: list[str], mpp: float | None) -> list[dict[str, Any]]:
    """Each file alone, adding nothing to any cohort."""
    judge = Judge(PublishedModel.objects.get(pk=model))
    entries: list[dict[str, Any]] = []
    for path in paths:
        run.stage(f"Reading slide {len(entries) + 1} of {len(paths)}")
        entry = {"path": path, "slide_id": slide_name(Path(path).name)}
        try:
            entries.append({**entry, "error": None, **_judge_file(run, judge, path, mpp)})
        except (Refused, SlideError) as refusal:
            entries.append({**entry, "error": str(refusal)})
    return entries


def _judge_file(run: Run, judge: Judge, path: str, mpp: float | None) -> dict[str, Any]:
    if not Path(path).is_file():
        raise Refused("There is no such file.")
    kinds = {kind[:-1]: names[0] for kind in ("stains", "preparations") if (names := judge.model.inclusion[kind])}
    slide = preparation.examine(Slide(path=path, mpp=mpp, mpp_source=Slide.Scale.IMPORT if mpp else "", **kinds), None)
    if slide.state == Slide.State.NEEDS_MPP:
        raise Refused("The file states no usable scale. Give its µm per pixel with --mpp.")
    if reason := why_unfit(judge.model, slide):
        raise Refused(reason)
    known = judge.memory.recognise([slide.digest])
    known.refuse_without_folds()
    (found,) = judge.ensemble(known.folds).read(run, [slide]).values()
    if isinstance(found, SlideError):
        raise found
    result, scored = judge.judge(run, [found], known)
    scores, predicted = scored.slides[0], judge.model.predicts.classes.index(result["predicted"])
    return {**result, "mpp": slide.mpp, "patches": len(scores.coords), "key_patches": key_patches(scores, predicted)}


def _readable(slides: Sequence[Slide], found: Mapping[int, Any], failed: dict[Slide, str]) -> dict[Slide, Any]:
    """Those that could be read. The others are added to `failed`."""
    failed |= {slide: str(found[slide.pk]) for slide in slides if isinstance(found[slide.pk], SlideError)}
    return {slide: found[slide.pk] for slide in slides if slide not in failed}
