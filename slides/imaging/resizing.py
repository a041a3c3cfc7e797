"""The one way that pixels change size."""

import cv2
import numpy as np

from slides.imaging.header import Pixels

# Up to this reduction, linear interpolation weighs pixels almost as area averaging does, in a tenth of the time.
MAX_LINEAR_REDUCTION = 1.15


def resized(pixels: np.ndarray, size: tuple[int, int]) -> Pixels:
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    slight = max(width / size[0], height / size[1]) <= MAX_LINEAR_REDUCTION
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR if slight else cv2.INTER_AREA))
