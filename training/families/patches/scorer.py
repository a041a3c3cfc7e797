"""Patch CNNs on a new slide, which has no outline: all its tissue is scored."""

from collections.abc import Sequence

import numpy as np

from jobs.running import Run
from slides.imaging.grid import PatchGrid
from slides.imaging.reader import SlideReader
from slides.models import Slide
from training.families.patches.judging import patch_probabilities, pooled
from training.families.patches.layout import grid_of
from training.families.patches.maps import scores_of
from training.families.patches.pixels import LaidOut, PixelScorer, colours_in, grey_patch, networks_of, streaming
from training.families.scorer import Scored
from training.learning.patch_cnn.network import PatchNetwork
from training.learning.patch_cnn.pooling import OTHER_TISSUE
from training.learning.patch_cnn.scoring import embedder

TRIAL_SIDE = 96


class PatchScorer(PixelScorer):
    def grid(self, slide: Slide, reader: SlideReader) -> PatchGrid:
        return grid_of(slide, reader, self.settings.mpp, self.settings.patch_px)

    def score(self, run: Run, bag: Sequence[LaidOut], classes: Sequence[str]) -> Scored:
        answers, totals = [], [np.zeros((len(layout.grid.coords), len(classes))) for _, layout in bag]
        with streaming(run, bag) as slides:
            for network, _, temperature in networks_of(self.weights):
                parts = list(patch_probabilities(network, temperature, slides))
                answers.append(pooled(network, self.settings, np.concatenate(parts)))
                totals = [total + part for total, part in zip(totals, parts, strict=True)]
                run.advance(0)  # notices a cancellation
        scores = [
            scores_of(layout, total / len(answers), classes, slide.cohort_id)
            for (slide, layout), total in zip(bag, totals, strict=True)
        ]
        masses = np.array([total[:, np.mean(answers, axis=0).argmax()].sum() for total in totals])
        return Scored(np.array(answers), scores, colours_in(bag), (masses / masses.sum()).tolist(), [[]] * len(bag))

    @staticmethod
    def try_out(network: PatchNetwork) -> None:
        logits = network.head(embedder(network)(grey_patch(TRIAL_SIDE)))
        fraction, weight = network.pooling.tolist()
        known = int(network.background) in (OTHER_TISSUE, *range(logits.shape[1]))
        pools = 0 < fraction <= 1 and 0 < weight < np.inf and known
        if not (pools and logits.isfinite().all()):
            raise ValueError
