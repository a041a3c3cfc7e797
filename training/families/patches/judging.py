"""From a patch CNN to its patches' probabilities, and on to a slide's."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from training.learning.patch_cnn.network import PatchNetwork
from training.learning.patch_cnn.other_tissue import probabilities_of
from training.learning.patch_cnn.pooling import pool
from training.learning.patch_cnn.scoring import score_slides
from training.learning.patch_stream import StreamSlide


def patch_probabilities(
    network: PatchNetwork, temperature: float, slides: Sequence[StreamSlide]
) -> Generator[np.ndarray, None, None]:
    """Calibrated, [patches, classes], for each slide in turn."""
    background = int(network.background)
    for logits in score_slides(network, slides):
        yield probabilities_of(logits.double() / temperature, background).numpy()


def pooled(network: PatchNetwork, settings: Any, probabilities: np.ndarray, pooling: str = "") -> np.ndarray:
    """By default, with the settings' own pooling."""
    fixed = {"mean": (1, 1), "top": (settings.top_fraction, 1)}
    fraction, weight = fixed.get(pooling or settings.pooling) or network.pooling.tolist()
    return pool(probabilities, fraction, int(network.background), weight)
