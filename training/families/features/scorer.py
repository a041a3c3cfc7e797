"""From fold weights and a frozen encoder's features to probabilities and patch scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from cases.errors import Refused, refusing
from jobs.running import Run
from slides.files import open_slide
from slides.imaging.patches import PatchReader
from slides.imaging.reader import Box, SlideError
from slides.models import Slide
from training.families.scorer import Scored, Scorer
from training.features import Features, features_for, load_encoder
from training.learning.bags import BagLayout
from training.learning.encoders import EncoderError, Recipe
from training.learning.examples import Prediction
from training.learning.extraction import extract_features
from training.learning.feature_files import FeatureError, read_features
from training.learning.fold_model import FoldModel
from training.learning.memory import WithinMemory
from training.learning.steps import PATCHES_PER_PASS
from training.patch_scores import PatchScores, scores_by_slide

_warm_encoder = lru_cache(maxsize=2)(load_encoder)


class FeatureScorer(Scorer):
    """The folds' attention is always that for the class which they predict together."""

    def __init__(self, weights: Sequence[Path], settings: Any) -> None:
        super().__init__(weights, settings)
        models = [FoldModel.load(path) for path in weights]
        self.encoder = _warm_encoder(Recipe.of(self.settings))
        self.encoder.entry.require_network()
        if self.encoder.fingerprint != models[0].encoder:
            _warm_encoder.cache_clear()  # so that restored weights are noticed
            raise Refused(
                f"The model learnt from the encoder {models[0].encoder}, but this installation has "
                f"{self.encoder.fingerprint}. Restore the encoder's weights, or train the model again."
            )
        self._folds = [(model.network(self.encoder.device), model.temperature) for model in models]

    def read(self, run: Run, slides: Sequence[Slide]) -> dict[int, Features | SlideError]:
        return features_for(run, slides, self.encoder)

    @torch.no_grad()
    def score(self, run: Run, bag: Sequence[Features], classes: Sequence[str]) -> Scored:
        paths = [features.path for features in bag]
        with refusing(FeatureError):
            features = np.concatenate([read_features(path) for path in paths])
        values, layout = self._values(features), BagLayout([len(features)], self.encoder.device)
        logits = [
            network.pool(layout.pad(each), layout)[0] / temperature
            for (network, temperature), each in zip(self._folds, values, strict=True)
        ]
        probabilities = torch.stack(logits).softmax(1).cpu().numpy()
        attention, evidence = self._explain(values, int(probabilities.mean(0).argmax()))
        ends = np.cumsum([each.patches for each in bag])[:-1]
        mean = np.split(attention.mean(0).astype(np.float32), ends)
        embedding = features.mean(0, dtype=np.float64).astype(np.float32)
        prediction = Prediction("", probabilities.mean(0), mean, np.split(evidence, ends), embedding)
        anchors = [
            part[:, each.argmax()].tolist() for part, each in zip(np.split(attention, ends, 1), mean, strict=True)
        ]
        shares = [float(each.sum()) for each in mean]
        return Scored(probabilities, list(scores_by_slide(prediction, paths)), embedding, shares, anchors)

    @torch.no_grad()
    def score_densely(
        self,
        run: Run,
        slide: Slide,
        scores: PatchScores,
        anchors: Sequence[float],
        predicted: int,
        overlap: float,
        within: Box | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Overlapping patches' places, attention and evidence, on the scale of `scores`.

        Attention is a softmax, so ratios between patches do not depend on the rest of the bag. One patch of `scores`
        is therefore scored again, and sets the scale.
        """
        with refusing(SlideError, EncoderError), open_slide(slide) as reader, TemporaryDirectory() as folder:
            grid = self.encoder.grid(slide, reader, overlap, within)
            if grid.size != scores.size:
                raise Refused("The slide's scale has changed since it was scored. Score it again first.")
            if not len(grid.coords):
                raise Refused("There is no tissue there. Choose a region on the tissue.")
            grid = replace(grid, coords=np.vstack([scores.coords[scores.attention.argmax()], grid.coords]))
            run.stage(f"Scoring patches on {self.encoder.device_name}", len(grid.coords), "patches")
            path, reported = Path(folder, "features.h5"), 0

            def on_progress(done: int) -> None:
                nonlocal reported
                run.advance(done - reported)
                reported = done

            extract_features(
                self.encoder.encoder_for(slide, reader), PatchReader(reader, grid), grid, path, on_progress
            )
            attention, evidence = self._explain(self._values(read_features(path)), predicted)
        scaled = attention[:, 1:] / attention[:, :1] * np.array(anchors)[:, None]
        return grid.coords[1:], scaled.mean(0), evidence[1:]

    def _values(self, features: np.ndarray) -> list[torch.Tensor]:
        """Each fold's few values for each patch, in double precision so that no attention rounds to zero."""
        device, within_memory = self.encoder.device, WithinMemory()

        def by_fold(block: torch.Tensor) -> torch.Tensor:
            floats = block.to(device).float()
            return torch.stack([network(floats) for network, _ in self._folds], dim=1)

        blocks = torch.from_numpy(features).split(PATCHES_PER_PASS[device.type])
        return list(torch.cat([within_memory(by_fold, block) for block in blocks]).double().unbind(1))

    def _explain(self, values: list[torch.Tensor], predicted: int) -> tuple[np.ndarray, np.ndarray]:
        """Attention [folds, patches], and the folds' mean evidence [patches, classes]."""
        attention, evidence = [], []
        for (network, temperature), each in zip(self._folds, values, strict=True):
            weights, logits = network.explain(each, predicted)
            attention.append(weights)
            evidence.append((logits - logits.mean(1, keepdim=True)) / temperature)
        return torch.stack(attention).cpu().numpy(), torch.stack(evidence).mean(0).cpu().numpy()
