"""Feeds batches of volumes to the device, in memory that does not grow with the cohort."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from training.learning.devices import pinned, run_ahead, upload
from training.learning.examples import Subject
from training.learning.memory import drop_half

HOST_BYTES = 2**30
DEVICE_SHARE = 0.25
READERS = 4


@dataclass(frozen=True)
class Brain(Subject):
    content: str  # the fingerprint of what `read` returns
    read: Callable[[], np.ndarray] = field(repr=False)  # [channels, z, y, x]


class Volumes:
    """Keeps as many as fit its budget on the device, in half precision, and reads the rest ahead of their use."""

    def __init__(self, device: torch.device, budget: int | None = None) -> None:
        if budget is None:
            on_gpu = device.type == "cuda"
            budget = int(torch.cuda.mem_get_info(device)[0] * DEVICE_SHARE) if on_gpu else HOST_BYTES
        self.device, self.room = device, budget
        self.kept: dict[str, Tensor] = {}

    def batches(self, groups: Iterable[Sequence[Brain]]) -> Iterator[Tensor]:
        """Float32 [brains, channels, z, y, x] for each group."""
        with ThreadPoolExecutor(READERS) as pool:
            asked = (
                [(brain, None if brain.key in self.kept else pool.submit(self._read, brain)) for brain in group]
                for group in groups
            )
            for group in run_ahead(asked, 2):
                yield torch.stack(
                    [self._keep(brain, read.result()) if read else self.kept[brain.key] for brain, read in group]
                ).float()

    def make_room(self) -> bool:
        """Gives up half of the kept volumes, for good."""
        self.room = 0
        return drop_half(self.kept, list(self.kept))

    def _read(self, brain: Brain) -> Tensor:
        return pinned(torch.from_numpy(brain.read()).half(), self.device)

    def _keep(self, brain: Brain, volume: Tensor) -> Tensor:
        volume = upload(volume, self.device)
        if volume.nbytes <= self.room:
            self.kept[brain.key] = volume
            self.room -= volume.nbytes
        return volume
