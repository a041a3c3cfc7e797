"""Publishes and withdraws models."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from django.db import transaction
from django.utils import timezone
from safetensors.numpy import save_file

from analytics.stats.operating_point import choose_threshold
from analytics.stats.ratings import Rating
from analytics.stats.scheme import regroup
from analytics.targets import Target
from cases import audit, store
from cases.access import Visitor
from cases.errors import Refused
from cases.lookup import named
from cases.models import Case
from training import files, findings, results
from training.encoders.registry import encoder_by_key
from training.families import family_of
from training.families.family import Seen
from training.learning.methods import METHODS
from training.models import Enrolment, Experiment, Fold
from training.published import doubt
from training.published.evidence import Evidence, evidence_of
from training.published.models import PublishedModel, SeenSlide

Bags = list[list[Enrolment]]


def publishable_methods() -> list[str]:
    return [name for name, method in METHODS.items() if family_of(method).scorer]


def publish(experiment: Experiment, name: str, intended_use: str, user: Visitor | None) -> PublishedModel:
    name, intended_use = " ".join(name.split()), intended_use.strip()
    if not experiment.finished:
        raise Refused("Only a finished experiment can be published.", "experiment")
    if reason := experiment.family.why_unpublishable(experiment):
        raise Refused(reason, "experiment")
    if not name or name.isdecimal():
        raise Refused("Give a name that is not just a number, so that it cannot be taken for an id.", "name")
    if not intended_use:
        raise Refused("Say what the model is for.", "intended_use")
    folds, rows = list(experiment.folds.all()), list(experiment.enrolments.all())
    if experiment.design.mixes_sites and len({fold.site for fold in folds}) > 1:
        raise Refused("It made a different model for each site. Run it for one site, and publish that.", "experiment")
    if experiment.folds.exclude(predictions__tested=False).exists():
        raise Refused(
            "Some folds had no validation cases, so their probabilities are not calibrated. Train on more cases.",
            "experiment",
        )
    learnt, evidence = _bags(experiment, rows, folds), evidence_of(experiment, folds)
    bags, embeddings = _embedded(experiment, learnt, folds)
    model = PublishedModel(
        cohort=experiment.cohort,
        experiment=experiment,
        name=name,
        intended_use=intended_use,
        published_by=user.get_username() if user else "command line",
        **{fact: getattr(experiment, fact) for fact in ("method", "settings", "target", "inclusion")},
        encoder=experiment.versions.get("encoder", ""),
        folds=[str(fold) for fold in folds],
        thresholds=asdict(_thresholds(experiment, evidence, folds, bags, embeddings)),
        record=_record(experiment, rows, evidence),
    )
    try:
        _keep_files(model, experiment, folds, embeddings, evidence)
        with transaction.atomic():
            current = experiment.cohort.published_models.filter(withdrawn_at=None)
            if name.casefold() in {each.casefold() for each in current.values_list("name", flat=True)}:
                raise Refused("A published model has this name. Choose another, or withdraw that one.", "name")
            model.save()
            seen = [*_seen(model, rows, folds, learnt, bags), *_seen_by_encoder(model)]
            for borrowed in experiment.family.seen_before(experiment):
                seen += _seen_by_every_fold(model, borrowed)
            SeenSlide.objects.bulk_create(seen, batch_size=500)
            audit.record(user, "published", f"model {name}, from experiment {experiment.name}", model.cohort)
    except BaseException:
        shutil.rmtree(model.kept_folder, ignore_errors=True)
        raise
    return model


@transaction.atomic
def withdraw(model: PublishedModel, user: Visitor | None) -> None:
    """It gives no further opinions. Those that it gave stay, and say that it was withdrawn."""
    if PublishedModel.objects.filter(pk=model.pk, withdrawn_at=None).update(withdrawn_at=timezone.now()):
        audit.record(user, "withdrew", f"model {model}", model.cohort)
    model.refresh_from_db()


@transaction.atomic
def delete_model(model: PublishedModel, user: Visitor | None) -> None:
    if not model.withdrawn_at:
        raise Refused("Withdraw the model before deleting it.")
    if model.consultations.exists() or model.runs.exists():
        raise Refused("The model has given opinions, and stays as their record until their cases or runs are deleted.")
    audit.record(user, "deleted", f"model {model}", model.cohort)
    model.delete()


def refuse_withdrawn(model: PublishedModel) -> None:
    if model.withdrawn_at:
        raise Refused(f"{model} has been withdrawn. Choose another model.", "model")


def model_called(name_or_id: str) -> PublishedModel:
    """For the command line, which may use any cohort's models."""
    everything = list(PublishedModel.objects.all())
    if by_id := [model for model in everything if str(model.pk) == name_or_id.strip()]:
        return by_id[0]
    name = named(everything, name_or_id, "published model").name
    namesakes = [model for model in everything if model.name == name]
    if len(current := [model for model in namesakes if not model.withdrawn_at]) > 1:
        ids = ", ".join(f"{model.pk} ({model.cohort})" for model in current)
        raise Refused(f"Several models are called '{name}'. Give one's id: {ids}.")
    return (current or namesakes)[0]


def _bags(experiment: Experiment, rows: list[Enrolment], folds: list[Fold]) -> Bags:
    """The cases, or slides, that some fold learnt from."""
    learnt = {name for fold in folds for name in (*fold.train, *fold.validation)}
    bags = defaultdict(list)
    for row in rows:
        if not row.reason and row.case_name in learnt:
            bags[row.slide_name if experiment.settings["unit"] == "slide" else row.case_name].append(row)
    return list(bags.values())


def _embedded(experiment: Experiment, bags: Bags, folds: list[Fold]) -> tuple[Bags, np.ndarray]:
    """Leaves out those that were never tested and whose features went with their case."""
    kept, embeddings = [], []
    for bag in bags:
        if (embedding := experiment.family.embedding(experiment, bag)) is not None:
            kept.append(bag)
            embeddings.append(embedding)
        elif bag[0].case_id:
            raise Refused(
                "Some of its features have been cleaned from the cache. Run the experiment again.", "experiment"
            )
    names = {bag[0].case_name for bag in kept}
    if len(kept) < len(bags) and any(names.isdisjoint(part) for f in folds for part in (f.train, f.validation)):
        raise Refused("Too many of its cases have been deleted. Run the experiment again.", "experiment")
    return kept, np.stack(embeddings)


def _thresholds(
    experiment: Experiment, evidence: Evidence, folds: list[Fold], bags: Bags, embeddings: np.ndarray
) -> doubt.Thresholds:
    case_names, validation = np.array([bag[0].case_name for bag in bags]), evidence.validation
    novelties: list[float] = []
    for fold in folds:
        held, trained = (embeddings[np.isin(case_names, names)] for names in (fold.validation, fold.train))
        novelties += doubt.novelty(doubt.distances(held, trained)).tolist()
    scheme, operating = results.scheme_of(experiment), {}
    views: list[tuple[str, str | None, Sequence[Rating]]] = [("", scheme.positive, validation)]
    views += [(name, each.positive, regroup(validation, each)) for name, each in scheme.groupings.items()]
    for name, positive, ratings in views:
        if positive:
            scores, truths = [(r.probabilities or {})[positive] for r in ratings], [r.truth for r in ratings]
            sensitivity = experiment.settings["target_sensitivity"]
            if (found := choose_threshold(scores, [each == positive for each in truths], sensitivity)) is not None:
                operating[name] = {"positive": positive, "threshold": found}
    confidence = [(r.probabilities or {})[r.predicted] for r in validation]
    return doubt.Thresholds(
        doubt.confidence_threshold(confidence, [r.predicted == r.truth for r in validation]),
        doubt.novelty_threshold(novelties),
        operating,
        evidence.temperatures,
    )


def _record(experiment: Experiment, rows: list[Enrolment], evidence: Evidence) -> dict:
    table, used = findings.cohort_tables(experiment)[1], [row for row in rows if not row.reason]
    return {
        "experiment": experiment.name,
        "cohort": experiment.cohort.name,
        "synthetic": experiment.cohort.synthetic,
        "cases": len({row.case_name for row in used}),
        "slides": len(used),
        "sites": sorted({row.site for row in used}),
        "data": {"columns": [title for title, _ in table.columns], "rows": table.rows},
        "headline": results.headline_of(evidence.metrics),
        "warnings": [each for each in experiment.warnings if each not in experiment.family.results_only_warnings],
        "versions": experiment.versions,
    }


def _keep_files(
    model: PublishedModel, experiment: Experiment, folds: list[Fold], embeddings: np.ndarray, evidence: Evidence
) -> None:
    for index, fold in enumerate(folds):
        if not (weights := files.weights_path(experiment, fold)).exists():
            raise Refused(f"The weights of {str(fold).lower()} are missing. Run the experiment again.", "experiment")
        with store.writing(model.weights_path(index)) as draft:
            shutil.copyfile(weights, draft)
    with store.writing(model.embeddings_path) as draft:
        save_file({"embeddings": embeddings}, draft)
    with store.writing(model.evaluation_path) as draft:
        draft.write_text(json.dumps(evidence.metrics))


def _seen(
    model: PublishedModel, rows: list[Enrolment], folds: list[Fold], bags: Bags, embedded: Bags
) -> list[SeenSlide]:
    """With a learnt case's unused slides too: they still identify the patient."""
    learnt_by = defaultdict(list)
    for index, fold in enumerate(folds):
        for name in (*fold.train, *fold.validation):
            learnt_by[name].append(index)
    learnt = {bag[0].case_name for bag in bags}
    bag_of, class_of = {bag[0].pk: index for index, bag in enumerate(embedded)}, Target(**model.target).class_of
    return [
        SeenSlide(
            model=model,
            **{fact: getattr(row, fact) for fact in ("case_id", "slide_id", "case_name", "site", "digest")},
            truth=class_of.get(row.label, ""),
            learnt_by=learnt_by[row.case_name],
            bag=bag_of.get(row.pk),
        )
        for row in rows
        if row.case_name in learnt
    ]


def _seen_by_encoder(model: PublishedModel) -> list[SeenSlide]:
    if not model.family.has_encoder:
        return []
    entry = encoder_by_key(model.settings["encoder"])
    return _seen_by_every_fold(model, Seen(model.cohort_id, entry.seen_cases, entry.seen_digests))


def _seen_by_every_fold(model: PublishedModel, seen: Seen) -> list[SeenSlide]:
    facts = {"model": model, "learnt_by": list(range(len(model.folds)))}
    cases = Case.objects.filter(cohort=seen.cohort).select_related("site").defer("columns")
    by_name, by_id = {case.name: case for case in cases}, {case.pk: case for case in cases}
    rows = [SeenSlide(digest=digest, case_name=digest, **facts) for digest in sorted(seen.digests)]
    for pk, name in seen.cases.items():
        case = by_id.get(int(pk)) or by_name.get(name)
        # Another cohort's id may be a different patient's here.
        known_as = name if seen.cohort == model.cohort_id else f"{model.key.hex}:{pk}"
        rows.append(SeenSlide(case=case, case_name=known_as, site=case.site.name if case else "", **facts))
    return rows
