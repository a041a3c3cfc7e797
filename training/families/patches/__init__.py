"""Methods that classify single patches from their pixels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from analytics.stats.ratings import Rating
from analytics.targets import Target
from cases.access import Visitor
from cases.errors import Refused
from cases.models import Task
from slides.preparation import refuse_while_preparing
from training.families.family import Admission, Family
from training.families.patches import results, wording
from training.families.patches.labelling import has_classed_regions
from training.families.patches.layout import COLOUR_BINS, colour_embedding, freeze_regions, regions_of
from training.learning.patch_cnn.settings import ARCHITECTURES
from training.models import Enrolment, Experiment
from training.planning import Plan
from training.selection import Inclusion, enrol

IN_REGIONS = "Slides are scored inside their regions. A new slide has none: see Patches for the all-tissue result."
BY_COLOUR = (
    "“Unlike the training slides” and the similar cases go by the tissue's colours alone. They show another stain or "
    "scanner, but can miss another tissue or disease."
)


class PixelFamily(Family):
    """With no encoder, a slide's colours stand for it."""

    embeds = "colour histogram"
    embedding_misses = "another tissue or disease of the same colours"
    embedding_width = 3 * COLOUR_BINS

    def embedding(self, experiment: Experiment, bag: Sequence[Enrolment]) -> np.ndarray | None:
        return colour_embedding(experiment, bag)

    def card_limits(self, settings: Any) -> Iterable[str]:
        return [BY_COLOUR]


class PatchFamily(PixelFamily):
    learner = "training.families.patches.learner.PatchLearner"
    scorer = "training.families.patches.scorer.PatchScorer"
    has_grad_cam = True
    answers_as_tested = False  # a new slide has no outline, and training calibrated only single patches
    results_only_warnings = (IN_REGIONS,)
    fold_settings = ("architectures",)

    def choices(self, setting: str, task: Task, user: Visitor | None) -> Mapping[str, str] | None:
        return {
            "architectures": {name: each.title for name, each in ARCHITECTURES.items()},
            "start": {"imagenet": "ImageNet", "random": "Random"},
            "optimiser": {"adam": "Adam", "sgd": "SGD"},
            "patches_from": {"tissue": "All tissue", "regions": "Annotated regions"},
            "patch_labels": {"slide": "The slide's label", "region": "The region's class"},
            "pooling": {"auto": "Automatic", "mean": "Mean of all patches", "top": "Mean of the top fraction"},
        }.get(setting)

    def admit(self, task: Task, target: Target, inclusion: Inclusion, settings: Any, user: Visitor | None) -> Admission:
        refuse_while_preparing(task.cohort)
        rows = list(enrol(task.cohort, task, target, inclusion, settings.mpp))
        if settings.patches_from == "regions" or settings.patch_labels == "region":
            freeze_regions(task.cohort, rows)
        if settings.patches_from == "regions":
            usable = [row for row in rows if not row.left_out]
            if usable and not any(map(regions_of, usable)):
                raise Refused(
                    "No slide has an annotated region. Draw or import some, or take all tissue.", "patches_from"
                )
            for row in usable:
                row.left_out = "" if regions_of(row) else "It has no annotated region."
        return Admission(settings, rows)

    def warnings(self, plan: Plan) -> Iterator[str]:
        settings, rows = plan.settings, plan.taking_part
        if settings.patch_labels == "region":
            if plain := sum(not has_classed_regions(row, plan.target) for row in rows):
                yield (
                    f"{plain:,} of {len(rows):,} slides have no region of a class of {plan.target}, so their patches "
                    "take the slide's label."
                )
            if plain < len(rows) and settings.pooling == "mean":
                yield "With region classes, the mean of all patches goes to the class that covers most of a slide."
        if settings.patches_from == "regions":
            yield IN_REGIONS
        if len(settings.architectures) > 1 and not all(fold.validation for fold in plan.folds):
            yield "A fold without validation cases cannot rank the architectures, and keeps the first."

    def metrics(self, experiment: Experiment, ratings: Sequence[Rating]) -> dict[str, Any]:
        return results.metrics_of(experiment, ratings)

    def model_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.model_sentences(experiment)

    def training_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.training_sentences(experiment)

    def answer_if_new(self, settings: Mapping[str, Any], details: Mapping[str, Any]) -> list[float]:
        return details["tissue"][settings["pooling"]]

    def card_facts(self, settings: Any) -> Mapping[str, str]:
        titles = [ARCHITECTURES[name].title for name in settings.architectures]
        shares = {"top": f"the top {100 * settings.top_fraction:g}% of", "auto": "each fold's chosen share of"}
        return {
            "Network": "Each fold's best of " * (len(titles) > 1) + ", ".join(titles),
            "Pooling": f"The mean of {shares.get(settings.pooling, 'all')} {settings.patch_px} px patches",
        }

    def card_limits(self, settings: Any) -> Iterator[str]:
        if settings.patches_from == "regions":
            yield (
                "It learnt inside annotated regions, which a new slide lacks. So its figures and thresholds come from "
                "scoring all tissue, and can differ from its experiment's."
            )
        yield from super().card_limits(settings)


FAMILY = PatchFamily()
