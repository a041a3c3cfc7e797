"""A patch CNN's sentences in the methods section."""

from collections import Counter
from collections.abc import Iterator

from training import findings
from training.families.patches.maps import OTHER_TITLE
from training.learning.patch_cnn.settings import ARCHITECTURES
from training.models import Experiment


def criterion(experiment: Experiment) -> str:
    """What chose the epoch and the architecture."""
    if experiment.settings["choose_by"] == "loss":
        return "loss"
    classes = len(set(experiment.target["class_of"].values())) + bool(_folds_with_other_tissue(experiment))
    return "accuracy" if classes == 2 else "kappa"


def _folds_with_other_tissue(experiment: Experiment) -> int:
    return sum(each["background"] == OTHER_TITLE for each in findings.metrics(experiment)["contests"])


def model_sentences(experiment: Experiment) -> Iterator[str]:
    settings, contests = experiment.method_settings(), findings.metrics(experiment)["contests"]
    area = "The annotated regions were" if settings.patches_from == "regions" else "All tissue was"
    yield f"{area} cut into {settings.patch_px} px patches at {settings.mpp:g} µm/px, and patches that were more than"
    yield "half background were dropped."
    if settings.patch_labels == "region":
        yield "A training patch took its region's class or, on a slide with no region of the task's classes, the"
        yield "slide's label."
        if count := _folds_with_other_tissue(experiment):
            yield f"In {count} of {len(contests)} folds no class stood for the tissue around the regions, so it was"
            yield f"learnt as a further class, {OTHER_TITLE}, whose probability was left out of the pooled answer."
    else:
        yield "A training patch took its slide's label."
    titles = ", ".join(ARCHITECTURES[name].title for name in settings.architectures)
    start = "ImageNet" if settings.start == "imagenet" else "random"
    frozen = f", with the first {settings.frozen_share:.0%} of the blocks frozen" if settings.frozen_share else ""
    yield f"Each fold trained {titles} from {start} weights{frozen}."
    if len(settings.architectures) > 1:
        wins = Counter(ARCHITECTURES[each["ranked"][0]["architecture"]].title for each in contests).most_common()
        tally = ", ".join(f"{title} in {count} of {len(contests)}" for title, count in wins)
        yield f"Only the one with the best validation {criterion(experiment)} met the fold's test cases ({tally})."
    yield f"A {settings.unit}'s probabilities were the mean over"
    backgrounds = " or ".join(sorted({each["background"] for each in contests}))
    if settings.pooling == "top":
        yield f"the {100 * settings.top_fraction:g}% of its patches with the lowest probability of {backgrounds}."
    elif settings.pooling == "auto":
        chosen = "; ".join(f"{100 * each['fraction']:g}% and {each['weight']:.3g}" for each in contests)
        yield f"a share of its patches, those with the lowest probability of {backgrounds}, and that class's odds were"
        yield "then multiplied by a weight. Each fold chose both by balanced accuracy on its validation cases"
        yield f"({chosen})."
    else:
        yield "its patches."
    if settings.patches_from == "regions":
        yield "Test slides were scored inside their regions' outlines, without the regions' classes, and again on all"
        yield "their tissue."


def training_sentences(experiment: Experiment) -> Iterator[str]:
    settings = experiment.method_settings()
    stains = ", and their stains were varied" if settings.colour_strength else ""
    yield f"Patches were rotated by up to {settings.rotation:g}°, flipped and cropped to at least"
    yield f"{settings.smallest_crop:.0%} of their area at random{stains}."
    if most := settings.patches_per_slide:
        yield f"Each epoch drew up to {most:,} patches of each class from each slide."
    weighted = "class-weighted " if settings.class_weighting else ""
    optimiser = "Adam" if settings.optimiser == "adam" else "SGD with momentum 0.9"
    yield f"Training minimised the {weighted}cross-entropy with {optimiser} ({settings.schedule} learning rate of at"
    yield f"most {settings.learning_rate:g}, weight decay {settings.weight_decay:g}, batch size {settings.batch_size},"
    yield f"seed {settings.seed}) for at most {settings.epochs} epochs."
    validated = [bool(names) for names in experiment.folds.values_list("validation", flat=True)]
    if any(validated):
        yield "Patches of each fold's validation cases, apart from its test cases, served to choose the epoch by their"
        yield f"{criterion(experiment)} and to calibrate the probabilities by temperature scaling."
    if not all(validated):
        yield "Folds without validation cases kept the last epoch, uncalibrated."
