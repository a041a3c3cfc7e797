"""What preprocessing leaves in the cache, and how to read it."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from cases import store
from mri.imaging import grids
from mri.models import Scan
from mri.visit_files import VisitFiles

SIZE = 128


@dataclass(frozen=True)
class Prepared(VisitFiles):
    """One visit, in the physical space of its reference sequence. It holds no voxels, so keeping many is cheap.

    The model's cube is the box around the brain, divided into `size` voxels each way. Whatever the files' own order,
    arrays run [inferior to superior, anterior to posterior, right to left], which is SimpleITK's order for LPS.
    """

    size: int = SIZE

    @property
    def key(self) -> str:
        return store.fingerprint(self.visit_key, self.size)

    def volume(self, kind: str) -> np.ndarray:
        """A sequence on the model's cube: float32 z-scores, and 0 outside the brain."""
        path = store.cached("scan-cubes", self.key, f"-{kind}.npy")
        if not path.exists():
            with store.writing(path) as draft:
                np.save(draft, sitk.GetArrayFromImage(grids.resized(self.image(kind), [self.size] * 3)))
        return np.load(path)

    def tumour_mask(self) -> np.ndarray | None:
        """Any tumour label, as booleans on the model's cube. None if the visit has no such mask."""
        return self._on_cube(Scan.Kind.TUMOUR_MASK) if self.has(Scan.Kind.TUMOUR_MASK) else None

    def brain_mask(self) -> np.ndarray:
        return self._on_cube(Scan.Kind.BRAIN_MASK)

    def image(self, kind: str) -> sitk.Image:
        """At 1 mm, all on one grid: a sequence's z-scores, the brain mask, or the tumour mask with its own labels."""
        return sitk.ReadImage(self.path(kind))

    def to_image(self, array: np.ndarray) -> sitk.Image:
        """Places an array of any shape that covers the model's cube, such as a Grad-CAM, in the scan's space."""
        return grids.image_like(array, grids.divided(self.image(Scan.Kind.BRAIN_MASK), array.shape[::-1]))

    def _on_cube(self, kind: str) -> np.ndarray:
        mask = self.image(kind)
        return sitk.GetArrayFromImage(grids.resampled_labels(mask, grids.divided(mask, [self.size] * 3))) > 0
