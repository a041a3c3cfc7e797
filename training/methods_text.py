"""A methods section, written from what an experiment recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from analytics.targets import Target
from training import age_baseline, findings, results, survival
from training.design_text import audit_sentences, design_details, design_phrase
from training.encoders.wording import feature_sentences
from training.learning.splits import Fold
from training.models import TAKING_PART, Experiment


def methods_text(experiment: Experiment) -> list[str]:
    """Paragraphs on the cases, the model, its training and the statistics."""
    rows: list[Any] = list(
        experiment.enrolments.filter(TAKING_PART).values_list(
            "case_name", "site", "label", "patches", "mpp", named=True
        )
    )
    target = Target(**experiment.target)
    paragraphs = (
        _cases(experiment, target, rows),
        list(experiment.family.model_sentences(experiment)) or _model(experiment, rows),
        _training(experiment, target, rows),
        _statistics(experiment, target),
    )
    return [" ".join(sentences) for sentences in paragraphs]


def _cases(experiment: Experiment, target: Target, rows: Sequence[Any]) -> Iterator[str]:
    cases, sites = len({row.case_name for row in rows}), len({row.site for row in rows})
    stains = f"{listed(stains, 'or')} " if (stains := experiment.inclusion["stains"]) else ""
    source = "synthetic cohort" if experiment.cohort.synthetic else "cohort"
    of_slides = f"{_count(len(rows), f'{stains}slide')} of " if experiment.family.reads_slides else ""
    yield f"We used {of_slides}{_count(cases, 'case')} from {_count(sites, 'site')}"
    classes = listed(target.classes, "or") if len(target.classes) <= 8 else f"one of {len(target.classes)} classes"
    yield f"of the {source} “{experiment.cohort.name}” to predict {target} as {classes}."
    if left_out := findings.metrics(experiment)["left_out"]:
        whole = len({row["case_id"] for row in left_out if row["whole_case"]})
        slides = sum(1 for row in left_out if row["slide_id"])
        counts = [_count(n, noun) for n, noun in ((whole, "case"), (slides, "slide")) if n]
        yield f"We left out {listed(counts)}, for the reasons given in the flow of cases."


def _model(experiment: Experiment, rows: Sequence[Any]) -> Iterator[str]:
    settings = experiment.settings
    if "encoder" in settings:
        scale = span((row.mpp for row in rows if row.mpp), ".3g") or f"{settings['mpp']:g}"
        patches = _count(sum(row.patches or 0 for row in rows), "patch", "patches")
        yield from feature_sentences(experiment, patches, scale)
    if settings.get("standardise"):
        yield "Features were standardised on each fold's training cases."
    unit = "each slide" if settings["unit"] == "slide" else "each case, from all its slides together"
    if experiment.method == "abmil":
        yield f"An attention MIL model (Ilse et al., 2018) with {settings['hidden_width']} hidden units and dropout"
        yield f"{settings['dropout']:g} gave one prediction for {unit}."
        return
    if experiment.method == "mean-pool":
        yield f"A linear classifier of the patches' mean features gave one prediction for {unit}."
        return
    if experiment.method != "clam":
        yield f"{experiment.method_title} gave one prediction for {unit}."
        return
    yield f"A {settings['branches']}-branch CLAM model (Lu et al., 2021) with gated attention,"
    yield f"{settings['hidden_width']} hidden units and dropout {settings['dropout']:g} gave one prediction for {unit}."
    if settings["instance_loss"]:
        yield f"Its instance loss had the weight {settings['instance_weight']:g}, on the"
        yield f"{settings['instance_patches']} most and least attended patches."
    else:
        yield "Its instance loss was switched off."


def _training(experiment: Experiment, target: Target, rows: Sequence[Any]) -> Iterator[str]:
    class_of = {row.case_name: target.class_of[row.label] for row in rows}
    settings, folds = experiment.settings, results.splits_of(experiment)
    first = [fold for fold in folds if fold.repeat == 1]
    design = design_phrase(experiment, first)
    repeated = f", repeated {folds[-1].repeat} times" if folds[-1].repeat > 1 else ""
    balanced = " and balanced by class" if _balanced(first, class_of) else ""
    yield f"Performance was estimated by {design}{repeated}, split by case{balanced}."
    yield f"Each fold trained on {span(len(fold.train) for fold in folds)} cases"
    yield f"and tested {span(len(fold.test) for fold in folds)}."
    if own := list(experiment.family.training_sentences(experiment)):
        yield from own
    elif "learning_rate" in settings:
        weighted = "class-weighted " if settings["class_weighting"] else ""
        yield f"Training minimised the {weighted}cross-entropy with Adam (learning rate {settings['learning_rate']:g},"
        yield f"weight decay {settings['weight_decay']:g}, batch size {settings['batch_size']},"
        yield f"seed {settings['seed']})"
        runs = list(experiment.folds.values_list("history", "best_epoch"))
        yield f"for {span(len(history or ()) for history, _ in runs)} of at most {settings['epochs']} epochs."
        if validated := [fold for fold in folds if fold.validation]:
            yield f"A further {span(len(fold.validation) for fold in validated)} cases per fold, apart from its test"
            yield f"cases, served to choose the epoch ({span(best for _, best in runs if best)}) by their loss"
            yield "and to calibrate the probabilities by temperature scaling."
        if unvalidated := len(folds) - len(validated):
            yield f"{_count(unvalidated, 'fold')} had no validation cases, and kept the last epoch, uncalibrated."
    yield from design_details(experiment, folds, {row.case_name: row.site for row in rows})


def _statistics(experiment: Experiment, target: Target) -> Iterator[str]:
    metrics = findings.metrics(experiment)
    model = metrics["task"]["raters"][0]
    averaged = ", with each one's probabilities averaged over the repeats" if model["pooled"]["repeats"] else ""
    yield f"All figures come from held-out predictions{averaged}. The most probable class was the answer."
    yield f"The positive class was {target.positive}." if target.positive else "Each class was positive in turn."
    if metrics["operating_points"]:
        yield "For the operating point, each fold chose the highest threshold that reached"
        yield f"{experiment.settings['target_sensitivity']:.0%} sensitivity on its validation cases."
    if "auc_delong" in model["pooled"]:
        yield "Intervals are 95%: a score interval for AUC (Newcombe's variance function, scaled to DeLong's variance),"
    else:
        yield "Intervals are 95%: DeLong's for AUC (also on the logit scale),"
    yield "Wilson's for proportions, combined by MOVER"
    yield "for balanced accuracy, and percentile bootstrap intervals"
    yield f"({metrics['resamples']:,} resamples) for kappa and weighted averages, bias-corrected for precision."
    if model["pooled"]["ratings"] > model["pooled"]["cases"]:
        yield "They allow for the clustering of slides within cases."
    if model["site_comparisons"]:
        test = model["site_comparisons"][0]["tests"][0]["method"]
        yield f"Sites' AUCs were compared by two-sided, {test} tests with Holm's adjustment."
    yield from survival.sentences(metrics)
    yield from age_baseline.sentences(metrics)
    yield from audit_sentences(metrics)
    versions = experiment.versions
    if "device" not in versions:
        yield f"The experiment ran in Coverslip {versions['coverslip']}."
    elif "torch" in versions:
        yield f"The experiment ran in Coverslip {versions['coverslip']} with PyTorch {versions['torch']}"
        yield f"(device: {versions['device']})."


def _balanced(folds: Sequence[Fold], class_of: dict[str, str]) -> bool:
    """Measured, since users may bring their own folds."""
    counts = [Counter(class_of[name] for name in fold.test) for fold in folds]
    per_class = ([count[name] for count in counts] for name in set(class_of.values()))
    return len(folds) > 1 and all(max(sizes) - min(sizes) <= 1 for sizes in per_class)


def span(values: Iterable[float], style: str = ",") -> str:
    ordered = sorted(values)
    return "–".join(dict.fromkeys(format(value, style) for value in ordered[:1] + ordered[-1:]))


def _count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or f'{noun}s'}"


def listed(names: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
