"""Patches to features: loading an encoder, and keeping it fed while its output streams to a file."""

import hashlib
import json
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from training.learning.devices import (
    Device,
    computed,
    describe,
    download,
    pick_device,
    reading_threads,
    run_ahead,
    single_threaded_workers,
    upload,
)
from training.learning.encoders import EncoderError, EncoderPreset
from training.learning.feature_files import create_features
from training.learning.memory import WithinMemory
from training.learning.resnet import FrozenResNet
from training.learning.vit import FrozenTimm
from training.learning.weights import Weights, read_weights, weights_path

CPU_BATCH = 2  # so few that their activations stay in the processor's cache
GPU_BATCH = 256
READ_CHUNK = 32
BATCHES_AHEAD = 4
NO_ROOM = "The device has too little free memory for this encoder; free some, or choose a smaller encoder."

Network = Callable[[torch.Tensor], torch.Tensor]


class PatchSource(Protocol):
    def __len__(self) -> int: ...

    def read_into(self, start: int, out: np.ndarray) -> object:
        """Fill `out`, uint8 [n, side, side, 3], with the patches from `start` on. Called from many threads."""


class Grid(Protocol):
    @property
    def coords(self) -> np.ndarray: ...
    @property
    def size(self) -> int: ...
    @property
    def mpp(self) -> float: ...


@dataclass(frozen=True)
class Encoder:
    preset: EncoderPreset
    network: Network
    device: torch.device
    fingerprint: str  # of the weights and the transform; the same on every device
    recolour: Network | None = None
    within_memory: WithinMemory = field(default_factory=partial(WithinMemory, EncoderError, NO_ROOM))

    @classmethod
    def load(cls, preset: EncoderPreset, device: Device = None, dtype: torch.dtype | None = None) -> "Encoder":
        device, path = pick_device(device), weights_path(preset)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr((preset.stages, preset.patch_px, preset.mean, preset.std)).encode())
        try:
            network = _network(preset, read_weights(path), device, dtype or _precision(preset, device))
        except torch.OutOfMemoryError:
            raise EncoderError(NO_ROOM) from None
        if not preset.stages:
            digest.update(json.dumps([preset.timm_id, preset.options, preset.pooling], sort_keys=True).encode())
        return cls(preset, network, device, f"{preset.name}-{digest.hexdigest()[:16]}")

    def expect(self, patches: int) -> None:
        """Lets a network that can be compiled decide whether so many patches are worth it."""
        if isinstance(self.network, FrozenTimm):
            self.network.expect(patches)

    @property
    def device_name(self) -> str:
        return describe(self.device)

    def empty_batch(self, patches: int) -> torch.Tensor:
        side = self.preset.patch_px
        return torch.empty((patches, side, side, 3), dtype=torch.uint8, pin_memory=self.device.type == "cuda")

    @torch.inference_mode()
    def encode(self, batch: torch.Tensor) -> torch.Tensor:
        """Features on the device for uint8 patches [n, side, side, 3]."""
        return self.within_memory(self._encode, upload(batch, self.device))

    def _encode(self, patches: torch.Tensor) -> torch.Tensor:
        return self.network(self.recolour(patches) if self.recolour else patches).half()


def extract_features(
    encoder: Encoder, patches: PatchSource, grid: Grid, destination: Path, on_progress: Callable[[int], None]
) -> None:
    """Write the patches' features to `destination`.

    `on_progress` gets the number of patches done so far. It may raise to cancel, which leaves no file.
    """
    encode = encode_in_batches if encoder.device.type == "cuda" else encode_on_each_core
    with (
        create_features(
            destination,
            grid.coords,
            width=encoder.preset.width,
            size=grid.size,
            mpp=grid.mpp,
            encoder=encoder.fingerprint,
        ) as dataset,
        closing(encode(encoder, patches)) as batches,
    ):
        done = 0
        for features in batches:
            if not np.isfinite(features).all():
                raise EncoderError(f"{encoder.preset.title} gave features that are not finite; check its weights.")
            dataset[done : done + len(features)] = features
            done += len(features)
            on_progress(done)


def encode_on_each_core(encoder: Encoder, patches: PatchSource) -> Generator[np.ndarray, None, None]:
    """Each core reads and encodes patches of its own."""

    def encode(start: int) -> torch.Tensor:
        batch = encoder.empty_batch(min(CPU_BATCH, len(patches) - start))
        patches.read_into(start, batch.numpy())
        return encoder.encode(batch)

    with closing(computed(encode, range(0, len(patches), CPU_BATCH), encoder.device)) as results:
        for _, features in results:
            yield features.numpy()


def encode_in_batches(
    encoder: Encoder, patches: PatchSource, batch_size: int = GPU_BATCH
) -> Generator[np.ndarray, None, None]:
    """Threads fill the next batches while the device encodes this one and the last one's features come back."""

    def read(start: int) -> tuple[torch.Tensor, int, list[Future]]:
        # A short last batch keeps the full shape, since cuDNN plans anew for each shape it meets.
        batch, count = encoder.empty_batch(batch_size), min(batch_size, len(patches) - start)
        out = batch.numpy()[:count]
        chunks = range(0, count, READ_CHUNK)
        return batch, count, [pool.submit(patches.read_into, start + i, out[i : i + READ_CHUNK]) for i in chunks]

    def encode(batch: torch.Tensor, count: int, reads: list[Future]) -> Callable[[], torch.Tensor]:
        for job in reads:
            job.result()
        return download(encoder.encode(batch)[:count])

    with single_threaded_workers(reading_threads()) as pool:
        batches = run_ahead(map(read, range(0, len(patches), batch_size)), BATCHES_AHEAD)
        for wait in run_ahead((encode(*batch) for batch in batches), 2):
            yield wait().numpy()


def _precision(preset: EncoderPreset, device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    wide = preset.half == "bfloat16" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if wide else torch.float16


def _network(preset: EncoderPreset, weights: Weights, device: torch.device, dtype: torch.dtype) -> Network:
    if preset.stages:
        return FrozenResNet(weights, preset, device, dtype)
    from training.learning.architectures import build, in_timm_terms  # timm takes seconds to import

    return FrozenTimm(build(*in_timm_terms(preset, weights, preset.repository)), preset, device, dtype)
