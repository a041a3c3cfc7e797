"""A model's card. All but its intended use comes from the record."""

import json
from typing import Any

from analytics import tables
from analytics.exhibits import COUNT, TEXT, Table
from analytics.lens import Lens, places
from training.published import doubt
from training.published.models import PublishedModel

FEW_CASES = 30


def evaluation_of(model: PublishedModel) -> Any:
    return json.loads(model.evaluation_path.read_bytes())


def exhibits(model: PublishedModel) -> dict[str, Table]:
    lens = Lens.of(evaluation_of(model))
    rater, (first, *others) = lens.view["raters"][0], model.record["data"]["columns"]
    columns = [(first, TEXT), *((title, COUNT) for title in others)]
    return {
        "headline": tables.headline(lens, rater, rater["pooled"]),
        "data": Table("data", "Training data", "Cases, by site and class.", columns, model.record["data"]["rows"]),
        "overall": tables.overall(lens, "Site", places(rater), lens.decision(rater)),
        "rates": tables.rates(lens, "Site", places(rater), lens.decision(rater))
        if lens.view["positive"]
        else tables.per_class(lens, rater, rater["pooled"]),
    }


def limits(model: PublishedModel) -> list[str]:
    record, classes = model.record, model.predicts.classes
    found = ["It learnt from synthetic slides, and says nothing about real tissue."] if record["synthetic"] else []
    if model.imported:
        found.append("It was imported. Its figures are its makers', and have not been checked here.")
        found.append("It recognises its training cases only by their slides' content, and not by their ids.")
    kinds = " and ".join(filter(None, (", ".join(model.inclusion[kind]) for kind in ("stains", "preparations"))))
    sites = f"{len(record['sites'])} sites" if len(record["sites"]) > 1 else "one site"
    found += [
        f"It always answers with one of its {len(classes)} classes, even when the slide shows something else.",
        f"It is for {kinds or 'any'} slides scanned at {model.settings['mpp']:g} µm/px or finer.",
        f"The figures come from held-out cases at {sites}, with one fold judging each case. Test the ensemble on "
        "another site's cases before using it there.",
        "Probabilities are calibrated as if all classes were equally common."
        if model.settings["class_weighting"]
        else "Probabilities are calibrated for the classes' shares among the training cases.",
    ]
    if record["cases"] < FEW_CASES * len(classes):
        found.append(f"It learnt from only {record['cases']} cases, so its figures and thresholds are rough.")
    return [*found, *model.family.card_limits(model.method_settings()), *record["warnings"]]


def facts(model: PublishedModel) -> dict[str, str]:
    """What it is built of."""
    return {**({"Encoder": model.encoder} if model.encoder else {}), **model.family.card_facts(model.method_settings())}


def rules(model: PublishedModel) -> list[tuple[str, str]]:
    """The thresholds in words."""
    thresholds = doubt.Thresholds(**model.thresholds)
    uncertain = f"Always: at no confidence was it right on {doubt.TRUSTED_ACCURACY:.0%} of validation cases."
    if thresholds.confidence is not None:
        uncertain = (
            f"The likeliest class is under {thresholds.confidence:.1%}, or at least "
            f"{doubt.DISSENTING_SHARE:.0%} of the folds disagree."
        )
    unlike = (
        f"By its {model.family.embeds}, further from the training slides than {doubt.FAMILIAR_SHARE:.1%} of validation "
        "slides were."
    )
    aim = f"{model.settings['target_sensitivity']:.0%} sensitivity"
    return [
        ("Uncertain", uncertain),
        ("Unlike the training slides", unlike),
        *(
            (f"Positive for {point['positive']}", f"Its probability is {point['threshold']:.1%} or more, for {aim}.")
            for point in thresholds.operating.values()
        ),
    ]
