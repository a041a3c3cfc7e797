"""Bags of patch features: where they are kept between epochs, and how several are joined for one step."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from torch import Tensor

from training.learning.devices import pinned, run_ahead, upload
from training.learning.examples import Example, TrainingError
from training.learning.feature_files import common_encoder, read_features_into, read_info
from training.learning.memory import WithinMemory, drop_half

FILES_AHEAD = 8
CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Budget:
    """Bytes of features to keep on a GPU and in main memory. The rest is read from disk when needed."""

    device: int
    host: int

    @classmethod
    def available(cls, device: torch.device) -> "Budget":
        host = psutil.virtual_memory().available
        if CONTAINER_MEMORY_LIMIT.exists() and (limit := CONTAINER_MEMORY_LIMIT.read_text().strip()).isdigit():
            host = min(host, int(limit))
        # A training step takes up to about 5 GB of the GPU.
        free = torch.cuda.mem_get_info(device)[0] - 6 * 2**30 if device.type == "cuda" else 0
        return cls(device=max(0, int(free * 0.9)), host=int(host * 0.4))


class BagStore:
    """The examples' feature files, each kept in the fastest place that has room for it when first read."""

    def __init__(self, examples: Sequence[Example], device: torch.device, budget: Budget) -> None:
        self.device = device
        self.dtype = torch.bfloat16 if half_precision(device) else torch.float16
        self.infos = {path: read_info(path) for example in examples for path in example.features}
        if empty := [example.key for example in examples if not self.patches(example)]:
            raise TrainingError(f"There are no patches for {', '.join(map(repr, empty[:5]))}; leave them out.")
        self.encoder = common_encoder(self.infos.values())
        self.width = next(iter(self.infos.values())).width
        self.within_memory = WithinMemory()
        self._kept: dict[Path, Tensor] = {}
        self._device_room, self._host_room = budget.device, budget.host
        self._moments: dict[Path, Tensor] = {}
        self._uploads: deque[torch.cuda.Event] = deque()

    def patches(self, example: Example) -> int:
        return sum(self.infos[path].patches for path in example.features)

    def stream(self, examples: Iterable[Example]) -> Generator[Tensor, None, None]:
        """The features of each of the examples' files in turn, on the device."""
        return self._stream([path for example in examples for path in example.features])

    def make_room(self) -> bool:
        """Gives up half of the files that are kept on the GPU, for good."""
        self._device_room = 0
        return drop_half(self._kept, [path for path, features in self._kept.items() if features.is_cuda])

    def mean_and_variance(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Of each feature, over all the examples' patches."""
        paths = [path for example in examples for path in example.features]
        new = [path for path in paths if path not in self._moments]
        for path, features in zip(new, self._stream(new), strict=True):
            blocks = (block.double() for block in features.split(4096))
            self._moments[path] = torch.stack([torch.stack([b.sum(0), b.square().sum(0)]) for b in blocks]).sum(0)
        mean, square = torch.stack([self._moments[path] for path in paths]).sum(0) / sum(map(self.patches, examples))
        return mean.float(), (square - mean.square()).clamp(min=0).float()

    def _stream(self, paths: Sequence[Path]) -> Generator[Tensor, None, None]:
        def start(path: Path) -> Future[Tensor] | Tensor:
            kept = self._kept.get(path)
            return kept if kept is not None and kept.device == self.device else pool.submit(self._fetch, path)

        with ThreadPoolExecutor(4) as pool:
            for path, job in zip(paths, run_ahead(map(start, paths), FILES_AHEAD), strict=True):
                yield job if isinstance(job, Tensor) else self._place(path, job.result())

    def _fetch(self, path: Path) -> Tensor:
        if path in self._kept:
            return pinned(self._kept[path], self.device)
        info = self.infos[path]
        features = torch.empty((info.patches, info.width), dtype=torch.float16, pin_memory=self.device.type == "cuda")
        if info.patches:
            read_features_into(path, features.numpy())
        return features

    def _place(self, path: Path, fetched: Tensor) -> Tensor:
        features = upload(fetched, self.device).to(self.dtype)
        if features.is_cuda:
            # A host that reads faster than the GPU trains would otherwise fill it with waiting bags.
            self._uploads.append(torch.cuda.current_stream(self.device).record_event())
            if len(self._uploads) > FILES_AHEAD:
                self._uploads.popleft().synchronize()
        if path not in self._kept:
            if fetched.nbytes <= self._device_room:
                self._device_room -= fetched.nbytes
                self._kept[path] = features
            elif fetched.nbytes <= self._host_room:
                self._host_room -= fetched.nbytes
                # Keep an ordinary copy: pinned memory is scarce, and handed out in powers of two.
                self._kept[path] = fetched if features.is_cpu else torch.from_numpy(fetched.numpy().copy())
        return features


class BagLayout:
    """Which rows of joined bags belong to which bag. Lays per-patch values out by bag, with no loop over bags."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.bags, self.longest = len(lengths), max(lengths)
        self.lengths = upload(torch.tensor(lengths), device)
        ends = self.lengths.cumsum(0)
        rows = torch.arange(sum(lengths), device=device)
        bag = torch.searchsorted(ends, rows, right=True)
        self._slots = rows - (ends - self.lengths)[bag] + bag * self.longest
        self.padding = torch.arange(self.longest, device=device) >= self.lengths[:, None]

    def pad(self, values: Tensor) -> Tensor:
        """[patches, k] to [k, bags, longest], zero where `padding` is set.

        No slot is written twice, so neither this nor its gradient needs atomics or a sort.
        """
        padded = values.new_zeros(values.shape[1], self.bags * self.longest)
        return padded.index_copy(1, self._slots, values.T).view(-1, self.bags, self.longest)


def half_precision(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
