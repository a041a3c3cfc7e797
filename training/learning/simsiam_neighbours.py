"""A quick check of features: do a patch's nearest neighbours share its class?"""

from collections.abc import Sequence
from contextlib import closing
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from training.learning.devices import upload
from training.learning.extraction import Network
from training.learning.memory import WithinMemory
from training.learning.patch_stream import PatchStream, StreamSlide

NEIGHBOURS = 20
BATCH = 32
QUERIES_AT_ONCE = 256


@torch.inference_mode()
def encode_slides(
    network: Network, slides: Sequence[StreamSlide], labels: Sequence[int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each patch's features, and its slide's label."""
    encode = partial(WithinMemory(), network)
    with closing(PatchStream(slides, BATCH).in_order()) as batches:
        features = torch.cat([encode(upload(batch.pixels, device)).float() for batch in batches]).cpu()
    return features, torch.from_numpy(np.repeat(labels, [len(slide.grid.coords) for slide in slides]))


def neighbour_accuracy(known: Tensor, known_labels: Tensor, asked: Tensor, asked_labels: Tensor) -> float:
    """Balanced accuracy of a vote among the known patches nearest by cosine, with features standardised on those."""
    centre, scale = known.mean(0), known.std(0, correction=0) + 1e-6
    known, asked = (normalize((features - centre) / scale) for features in (known, asked))
    ballots = one_hot(known_labels).float()
    sizes = ballots.sum(0).clamp(min=1)
    count = min(NEIGHBOURS, int(sizes.min()))
    nearest = torch.cat([(part @ known.T).topk(count).indices for part in asked.split(QUERIES_AT_ONCE)])
    right = (ballots[nearest].sum(1) / sizes).argmax(1) == asked_labels
    return float(np.mean([right[asked_labels == label].float().mean() for label in asked_labels.unique()]))
