"""What a patch classifier learns from. Imports no torch."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slides.imaging.grid import PatchGrid
from training.learning.examples import Subject

UNLABELLED = -1
LEAST_OTHER_TISSUE = 0.05  # of the outlined slides' patches; less is just the outlines' rims


@dataclass(frozen=True, eq=False, repr=False)
class LabelledSlide:
    path: Path
    grid: PatchGrid
    labels: NDArray[np.int64]  # each patch's class, or UNLABELLED
    key: str = ""  # a fingerprint of the slide's content

    def __repr__(self) -> str:
        """Checkpoints are tied to it, and numpy's own leaves out the middle of an array."""
        content = hashlib.sha256(self.grid.coords.tobytes() + self.labels.tobytes()).hexdigest()
        return f"LabelledSlide({self.key or self.path}, {self.grid.extent}, {self.grid.shape}, {content})"

    def only(self, patches: NDArray) -> "LabelledSlide":
        """By their numbers, or by a mask."""
        grid = replace(self.grid, coords=self.grid.coords[patches])
        return replace(self, grid=grid, labels=self.labels[patches])

    def sample(self, most: int, rng: np.random.Generator) -> "LabelledSlide":
        """At most this many patches of each class, or all that are labelled if `most` is 0."""
        classes = np.unique(self.labels[self.labels != UNLABELLED])
        drawn = [rng.permutation(np.flatnonzero(self.labels == each))[: most or None] for each in classes]
        return self.only(np.sort(np.concatenate([np.empty(0, np.int64), *drawn])))


@dataclass(frozen=True)
class PatchExample(Subject):
    """Its own `label` only has to be given; the network learns from its patches' labels."""

    slides: tuple[LabelledSlide, ...]
