"""Which patches a patch CNN learns from or is scored on, and what they are called. Imports no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from analytics.targets import Target
from slides.imaging.grid import PatchGrid
from training.families.patches.layout import regions_of
from training.learning.patch_cnn.examples import LEAST_OTHER_TISSUE, UNLABELLED
from training.learning.patch_cnn.outlines import class_on_axis, inside, region_labels
from training.learning.subtask.axes import named_like_normal
from training.models import Enrolment


def axis_of(target: Target) -> dict[str, int]:
    """A region may be named after one of the task's classes, or after a group of them."""
    numbers = {name: number for number, name in enumerate(target.classes)}
    return numbers | {label: numbers[name] for label, name in target.class_of.items()}


def has_classed_regions(row: Enrolment, target: Target) -> bool:
    axis = axis_of(target)
    return any(class_on_axis(name, axis) != UNLABELLED for name in {each["class_name"] for each in regions_of(row)})


def in_play(row: Enrolment, grid: PatchGrid, settings: Any) -> np.ndarray:
    """It rests on the regions' outlines, never on their classes."""
    return inside(grid, regions_of(row)) if settings.patches_from == "regions" else np.ones(len(grid.coords), bool)


def patch_labels(row: Enrolment, grid: PatchGrid, settings: Any, target: Target) -> np.ndarray:
    if settings.patch_labels == "region" and has_classed_regions(row, target):
        return region_labels(grid, regions_of(row), axis_of(target))
    return np.where(in_play(row, grid, settings), target.classes.index(target.class_of[row.label]), UNLABELLED)


def leaves_tissue_untaught(outlined: Sequence[tuple[int, np.ndarray]], classes: Sequence[str]) -> bool:
    """Whether there is tissue around the outlines that no class stands for.

    `outlined` has the class and the patches' labels of each training slide with regions of the task's classes.
    """

    def stands_for_it(number: int, name: str) -> bool:
        own = [labels == number for label, labels in outlined if label == number]
        elsewhere = [number in labels for label, labels in outlined if label != number]
        # A class whose slides are taught whole; one that is outlined beside most lesions; or normal slides, outlined.
        return (
            not own
            or 2 * sum(elsewhere) > len(elsewhere)
            or (named_like_normal(name) and np.concatenate(own).mean() > 0.5)
        )

    if any(stands_for_it(number, name) for number, name in enumerate(classes)):
        return False
    return np.concatenate([labels == UNLABELLED for _, labels in outlined]).mean() >= LEAST_OTHER_TISSUE
