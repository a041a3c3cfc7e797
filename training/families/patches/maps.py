"""A patch CNN's probabilities as a slide's patch scores, and back. Imports no torch."""

from collections.abc import Sequence

import numpy as np

from slides.regions_classes import colours_for
from training.families.patches.layout import Layout
from training.layers import PROBABILITY
from training.patch_scores import PatchMap, PatchScores

OTHER_TITLE = "Other tissue"


def scores_of(layout: Layout, probabilities: np.ndarray, classes: Sequence[str], cohort_id: int) -> PatchScores:
    caption = "The likeliest class of each patch, judged alone."
    answers = np.column_stack([probabilities, 1 - probabilities.sum(1)]).argmax(1).astype(np.int16)
    kinds = [*classes, OTHER_TITLE] if len(classes) in answers else classes
    maps = [PatchMap("class", "Patch class", answers, caption, categories=kinds, colours=colours_for(cohort_id, kinds))]
    for number, name in enumerate(classes):
        caption = f"The probability of {name} for each patch, judged alone."
        values = probabilities[:, number].astype(np.float32)
        maps.append(PatchMap(f"{PROBABILITY}{number}", f"Probability of {name}", values, caption, "0%", "100%"))
    return PatchScores.of_maps(layout.grid, maps, layout.colours)


def probabilities_in(scores: PatchScores) -> np.ndarray:
    """[patches, classes]"""
    return np.column_stack([each.values for each in scores.maps if each.key.startswith(PROBABILITY)])
