"""Streams slides' patches through a trained network."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from training.learning.augmentation import normalised, to_images
from training.learning.bags import half_precision
from training.learning.devices import computed, upload
from training.learning.memory import WithinMemory
from training.learning.patch_cnn.network import PatchNetwork
from training.learning.patch_stream import Batch, PatchStream, StreamSlide
from training.learning.resnet import FoldedResNet

# Pixels in a batch. Small batches stay in a CPU's cache; a GPU needs large ones to be kept busy.
BATCH_PIXELS = {"cpu": 8 * 256**2, "cuda": 256 * 256**2}
GPU_BATCH_STEP = 32  # cuDNN tunes itself afresh for every size of batch, so it is shown few


def device_of(network: PatchNetwork) -> torch.device:
    return network.head.weight.device


def precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=half_precision(device))


def network_input(network: PatchNetwork, images: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """From `augmentation`'s images: resized if the network wants that, and normalised."""
    if network.side and images.shape[2:] != (network.side, network.side):
        images = interpolate(images, network.side, mode="bilinear", antialias=True)
    dtype = dtype or (torch.bfloat16 if half_precision(images.device) else torch.float32)
    return normalised(images, *network.normalisation, dtype)


def embedder(network: PatchNetwork) -> Callable[[Tensor], Tensor]:
    """From `augmentation`'s images to float32 embeddings, until the network's weights or device next change."""
    device, weights = device_of(network.eval()), network.resnet_weights()
    dtype = torch.float16 if device.type == "cuda" else torch.float32  # as in feature extraction
    folded = FoldedResNet(weights, 4, device, dtype) if weights else None

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        count = len(images)
        if images.is_cuda and (spare := -count % min(GPU_BATCH_STEP, 1 << (count - 1).bit_length())):
            images = pad(images, (0,) * 7 + (spare,))
        if folded:
            return folded(network_input(network, images, dtype))[:count].float()
        with precision(device):
            return network.embed(network_input(network, images))[:count].float()

    return partial(WithinMemory(), embed)


def score_slides(network: PatchNetwork, slides: Sequence[StreamSlide]) -> Generator[Tensor, None, None]:
    """Each slide's float32 logits [patches, classes] in turn, on the host."""
    embed = embedder(network)

    @torch.no_grad()
    def logits_of(images: Tensor) -> Tensor:
        return network.head(embed(images))

    with_patches = [slide for slide in slides if len(slide.grid.coords)]
    with closing(rows_by_slide(logits_of, with_patches, device_of(network), network.side or 0)) as results:
        for slide in slides:
            pieces = next(results) if len(slide.grid.coords) else ()
            yield torch.cat([torch.empty(0, network.head.out_features), *map(Tensor.clone, pieces)])


def rows_by_slide(
    work: Callable[[Tensor], Tensor], slides: Sequence[StreamSlide], device: torch.device, side: int = 0
) -> Generator[Iterator[Tensor], None, None]:
    """For each slide, pieces of what `work` makes of its images, on the host. `work` may be called from any thread."""

    def rows_of(batch: Batch) -> Tensor:
        return work(to_images(upload(batch.pixels, device)))

    with closing(batches_of(slides, device, side)) as batches, closing(computed(rows_of, batches, device)) as results:
        yield from by_slide((batch.slides, rows) for batch, rows in results)


def batches_of(slides: Sequence[StreamSlide], device: torch.device, side: int = 0) -> Generator[Batch, None, None]:
    """They run on from one slide into the next, so small slides cost no more. No grid may be empty.

    They are sized in pixels, to bound memory; `side` is what the patches will be resized to.
    """
    size = max(1, BATCH_PIXELS[device.type] // max(math.prod(slides[0].grid.shape[:2]), side**2))
    return PatchStream(slides, size, pin=device.type == "cuda").in_order()


def by_slide(batches: Iterable[tuple[np.ndarray, Tensor]]) -> Iterator[Iterator[Tensor]]:
    """Regroups batches of rows, which come with each row's slide."""
    pieces = (
        piece
        for owners, rows in batches
        for numbers, counts in [np.unique(owners, return_counts=True)]
        for piece in zip(numbers.tolist(), rows.split(counts.tolist()), strict=True)
    )
    return (map(itemgetter(1), of_slide) for _, of_slide in groupby(pieces, itemgetter(0)))
