"""Asks for a second opinion, and reads it."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from analytics.stats.ratings import Rating
from analytics.stats.scheme import regroup
from cases import audit, store
from cases.access import Visitor, blinded_cases
from cases.errors import Refused
from cases.models import Case
from jobs.models import Job
from jobs.operations import enqueue
from slides.models import Slide
from slides.scale import check_mpp, set_slide_scale
from training.published.admission import BY_NAME_ALONE, why_unfit
from training.published.models import Consultation, Diagnosis, PublishedModel, SeenSlide
from training.published.publishing import refuse_withdrawn

SIMILAR_SHOWN = 4
UNLIKE = (
    "By its {}, it lies further from the training slides than validation slides did. Another tissue, stain or scanner "
    "can cause this, and the probabilities cannot be relied on."
)


def models_on_offer(user: Visitor) -> QuerySet[PublishedModel]:
    return PublishedModel.objects.visible_to(user).filter(withdrawn_at=None)


def inputs_key(slides: Iterable[Slide]) -> str:
    facts = ("pk", "digest", "state", "mpp", "corrections", "stain", "preparation")
    return store.fingerprint(sorted([getattr(slide, fact) for fact in facts] for slide in slides))


@transaction.atomic
def consult(
    model: PublishedModel, slide: Slide, user: Visitor | None, mpp: float | None = None, other_patient: bool = False
) -> Consultation:
    """Asking again about unchanged slides gives the same consultation.

    `mpp` is for a slide that has no scale, and `other_patient` for a case that only shares a training case's id.
    """
    refuse_withdrawn(model)
    if user and blinded_cases(user).filter(cohort=slide.cohort_id).exists():
        raise Refused("You are a reader in an open study of this cohort. Ask again when the study has ended.")
    if mpp is not None:
        if not may_give_scale(slide):
            raise Refused("A scale can be given here only for a slide that has none, of a case with no label.", "mpp")
        set_slide_scale(slide, mpp, user)
    if reason := why_unaskable(model, slide):
        raise Refused(f"{slide} cannot be judged. {reason}", "slide")
    same = Consultation.objects.filter(model=model, case=slide.case_id, run=None)
    if model.unit == "slide":
        same = same.filter(slide=slide)
    current = same.filter(inputs_key=inputs_key(slide.case.slides.all())) | same.filter(job__state__in=Job.ACTIVE)
    if found := current.filter(job__params__other_patient=other_patient).first():
        return found
    same.filter(result__isnull=True).exclude(job__state__in=Job.ACTIVE).delete()
    job = enqueue("second-opinion", f"Second opinion on {slide.case}", slide.cohort, user, other_patient=other_patient)
    claim = ", said not to be its training case of that id" * other_patient
    audit.record(user, "consulted", f"model {model} on case {slide.case}{claim}", slide.cohort)
    return Consultation.objects.create(cohort=slide.cohort, model=model, case=slide.case, slide=slide, job=job)


def why_unaskable(model: PublishedModel, slide: Slide) -> str:
    """A slide with no scale may still get its consultation, whose page asks for one."""
    return "" if may_give_scale(slide) else why_unfit(model, slide)


def taken_for_namesake(consultation: Consultation) -> bool:
    """Whether only its id and site made the model hold back, so that the user may know better."""
    return BY_NAME_ALONE in (consultation.result["seen_how"] if consultation.result else consultation.job.error)


def may_give_scale(slide: Slide) -> bool:
    """Only where no experiment can depend on it."""
    return slide.state == Slide.State.NEEDS_MPP and not slide.case.labels.exists()


def judge_files_later(model: PublishedModel, paths: Sequence[str], mpp: float | None) -> Job:
    """For the command line alone, since it reads any file."""
    refuse_withdrawn(model)
    check_mpp(mpp)
    files = f"{len(paths):,} file{'s' * (len(paths) != 1)}"
    audit.record(None, "consulted", f"model {model} on {files}", model.cohort)
    return enqueue("judge-files", f"{model} on {files}", model.cohort, None, model=model.pk, paths=paths, mpp=mpp)


@transaction.atomic
def record_diagnosis(consultation: Consultation, user: Visitor, value: str, comment: str = "") -> Diagnosis:
    if not consultation.result:
        raise Refused("There is no opinion yet to record a diagnosis beside.")
    if not (value := " ".join(value.split())):
        raise Refused("Give a diagnosis.", "value")
    value = next((name for name in consultation.model.predicts.classes if name.casefold() == value.casefold()), value)
    facts = {"author": user.get_username(), "value": value, "comment": comment.strip()}
    audit.record(user, "diagnosed", f"case {consultation.case} as {value}", consultation.cohort)
    return Diagnosis.objects.update_or_create(consultation=consultation, user_id=user.pk or 0, defaults=facts)[0]


def similar_cases(model: PublishedModel, result: dict[str, Any], user: Visitor | None) -> list[SeenSlide]:
    """The nearest training cases that the user may see, each once. No user means the command line."""
    if model.imported:
        return []
    rows = model.seen.filter(bag__in=result["nearest"]).select_related("case", "slide")
    if user:
        rows = rows.visible_to(user).filter(case__in=Case.objects.visible_to(user))
    by_bag = {row.bag: row for row in rows}
    nearest: dict[str, SeenSlide] = {}
    for row in (by_bag[bag] for bag in result["nearest"] if bag in by_bag):
        nearest.setdefault(row.case_name, row)
    return list(nearest.values())[:SIMILAR_SHOWN]


def spread(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Each class's probability, with the lowest and highest of the folds if there are several."""
    rows = []
    for name, probability in result["probabilities"].items():
        values = [fold["probabilities"][name] for fold in result["folds"]]
        low, high = (min(values), max(values)) if len(values) > 1 else (None, None)
        rows.append({"name": name, "probability": probability, "low": low, "high": high})
    return rows


def source_of(result: dict[str, Any]) -> str:
    if result["seen"]:
        return f"From the model of {result['folds'][0]['name'].lower()}, which never trained on this case."
    return f"The mean of {len(result['folds'])} folds, none of which trained on this case."


def cautions(model: PublishedModel, result: dict[str, Any]) -> list[dict[str, str]]:
    """What a reader must know before the answer, the gravest first."""
    held_out = f"It was recognised by {result['seen_how']}, so only the fold that held it out gives its opinion."
    namesake = result["seen_how"] == BY_NAME_ALONE
    found = [
        (model.withdrawn_at, "error", "Model withdrawn", "It was withdrawn after giving this opinion."),
        (result["unlike_training"], "error", "Unlike the training slides", UNLIKE.format(model.family.embeds)),
        (result.get("flag"), "warning", "Flagged", result.get("flag", "")),
        (result["uncertain"], "warning", "Uncertain", result["why_uncertain"]),
        (result["seen"] and not namesake, "info", "The model learnt from this case", held_out),
        (namesake, "info", "Taken for a training case", held_out),
    ]
    return [{"level": level, "title": title, "text": text} for applies, level, title, text in found if applies]


def at_thresholds(model: PublishedModel, result: dict[str, Any]) -> list[dict[str, Any]]:
    """For each positive class or group, the call at the threshold that was fixed for the target sensitivity."""
    scheme, calls = model.predicts.scheme, []
    rating = Rating("", "", result["predicted"], probabilities=result["probabilities"])
    for name, point in model.thresholds["operating"].items():
        for each in regroup([rating], scheme.groupings[name]) if name else [rating]:
            probability = (each.probabilities or {})[point["positive"]]
            calls.append({**point, "probability": probability, "reached": probability >= point["threshold"]})
    return calls


def described(model: PublishedModel, result: dict[str, Any], user: Visitor | None) -> dict[str, Any]:
    """A result as the API and the command line give it."""
    similar = [
        {"case": row.case_id, "case_id": row.case_name, "site": row.site, "truth": row.truth}
        for row in similar_cases(model, result, user)
    ]
    shown = {key: value for key, value in result.items() if key != "nearest"}
    if "slides" in shown:
        shown["slides"] = [{key: each[key] for key in ("id", "name", "patches")} for each in result["slides"]]
    return {**shown, "spread": spread(result), "at_thresholds": at_thresholds(model, result), "similar_cases": similar}
