"""SimSiam's training loop, for one device or for one rank of several."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed, nn

from training.learning.augmentation import Dice, normalised, to_images
from training.learning.compiling import IMAGES_WORTH_COMPILING, Compilation
from training.learning.devices import upload
from training.learning.encoders import IMAGENET_MEAN, IMAGENET_STD, Colour, EncoderPreset
from training.learning.examples import TrainingError
from training.learning.fold_model import read_tensors, write_tensors
from training.learning.patch_stream import PatchStream, StreamSlide
from training.learning.simsiam_network import SimSiam, spread, starting_network
from training.learning.simsiam_settings import COLLAPSED_BELOW, SimSiamSettings
from training.learning.simsiam_views import view_maker

PROBE_PATCHES = 64
SETTLING_STEPS = 40  # until then, batch norm's running statistics still remember their starting values
NO_SPREAD = 1e-4
LOW_READINGS_TO_STOP = 3


class Reading(NamedTuple):
    step: int
    loss: float  # the mean since the reading before
    spread: float

    @property
    def collapsed(self) -> bool:
        return self.spread < (COLLAPSED_BELOW if self.step >= SETTLING_STEPS else NO_SPREAD)


class CollapseError(TrainingError):
    """Training has stopped telling patches apart, and would do so again if resumed."""


# Gets the number of steps done and the readings so far. It may raise to cancel.
OnStep = Callable[[int, list[Reading]], None]


@dataclass(frozen=True)
class Course:
    """All that one training run needs. A checkpoint with another `identity` is ignored."""

    settings: SimSiamSettings
    slides: Sequence[StreamSlide]
    start: EncoderPreset | None
    checkpoint: Path
    identity: str = ""
    checkpoint_seconds: float = 120

    @property
    def steps_per_epoch(self) -> int:
        return sum(len(slide.grid.coords) for slide in self.slides) // self.settings.batch_size

    @property
    def steps(self) -> int:
        return self.settings.epochs * self.steps_per_epoch

    @property
    def normalisation(self) -> tuple[Colour, Colour]:
        return (self.start.mean, self.start.std) if self.start else (IMAGENET_MEAN, IMAGENET_STD)

    def trained_backbone(self) -> dict[str, Tensor]:
        return _within(read_tensors(self.checkpoint)[0], "network/backbone.")


class Trainer:
    """With several devices, every rank makes one inside its process group. Only rank 0 reports and saves."""

    def __init__(self, course: Course, device: torch.device, rank: int = 0, network: SimSiam | None = None) -> None:
        self.course, self.device, self.rank = course, device, rank
        settings, on_gpu = course.settings, device.type == "cuda"
        ranks = settings.devices
        self.stream = PatchStream(
            course.slides, settings.batch_size // ranks, settings.seed, rank=rank, ranks=ranks, pin=on_gpu
        )
        self.make_views = view_maker(settings.smallest_crop, settings.colour_strength)
        torch.backends.cudnn.benchmark = True  # the network only ever meets two shapes
        self.half = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)

        network = network or starting_network(settings, course.start)
        if on_gpu and ranks > 1:
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        self.network: SimSiam = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = torch.optim.SGD(
            self.network.parameters(),
            settings.learning_rate,
            settings.momentum,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.done = 0
        self.readings: list[Reading] = []
        self._loss_sum = torch.zeros((), device=device)
        self._resume()
        self._shared: nn.Module = self.network
        self.compilation = Compilation()
        if ranks > 1:
            self._shared = nn.parallel.DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        elif on_gpu and 2 * (course.steps - self.done) * settings.batch_size >= IMAGES_WORTH_COMPILING:
            self.compilation.start([self.network])

    def train(self, on_step: OnStep) -> None:
        """Ends with the finished network in the checkpoint."""
        steps, saved_at = self.course.steps, time.monotonic()
        between_readings = min(100, max(10, steps // 200))
        probe = self._probe()
        on_step(self.done, self.readings)
        with closing(self.stream.shuffled(self.done, steps)) as batches:
            for batch in batches:
                self.step(batch.pixels)
                if self.done % between_readings == 0 or self.done == steps:
                    self._take_reading(probe)
                if self.rank == 0:
                    on_step(self.done, self.readings)
                    self._stop_if_collapsed()
                    if self.done == steps or time.monotonic() - saved_at >= self.course.checkpoint_seconds:
                        self._save()
                        saved_at = time.monotonic()

    def views_of(self, pixels: Tensor) -> Tensor:
        """The network's input for this step: a view of each patch, then another of each."""
        images = to_images(upload(pixels, self.device).repeat(2, 1, 1, 1))
        return self._input(self.make_views(images, Dice(self.course.settings.seed, self.done, self.rank + 1)))

    def step(self, pixels: Tensor) -> None:
        settings = self.course.settings
        rate = settings.learning_rate * (1 + math.cos(math.pi * self.done / self.course.steps)) / 2
        self.optimiser.param_groups[0]["lr"] = rate
        self._loss_sum += self.compilation.run(partial(self._find_gradients, self.views_of(pixels)))
        self.optimiser.step()
        self.done += 1

    def _find_gradients(self, views: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        with self._precision():
            loss = self._shared(views)
        loss.backward()
        return loss.detach()

    def _input(self, images: Tensor) -> Tensor:
        return normalised(images, *self.course.normalisation, torch.bfloat16 if self.half else torch.float32)

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.half)

    def _probe(self) -> Tensor:
        """Fixed, unaltered patches. In a training batch, augmentation and batch norm keep the spread up regardless."""
        generator, slides = np.random.default_rng(self.course.settings.seed), self.course.slides
        drawn = [slides[number] for number in generator.permutation(len(slides))[:PROBE_PATCHES]]
        few = [sample(slide, PROBE_PATCHES // len(drawn), generator) for slide in drawn]
        [batch] = PatchStream(few, PROBE_PATCHES).in_order()
        return self._input(to_images(upload(batch.pixels, self.device)))

    @torch.no_grad()
    def _take_reading(self, probe: Tensor) -> None:
        """The only place, besides saving, where the host waits for the device."""
        ranks = self.course.settings.devices
        if ranks > 1:
            distributed.all_reduce(self._loss_sum)
        with self._precision():
            embeddings = self.network.eval().embed(probe)
        self.network.train()
        steps = self.done - (self.readings[-1].step if self.readings else 0)
        reading = Reading(self.done, self._loss_sum.item() / (steps * ranks), spread(embeddings).item())
        if not math.isfinite(reading.loss + reading.spread):
            raise CollapseError(f"Training diverged by step {self.done:,}. Launch again with a lower learning rate.")
        self.readings.append(reading)
        self._loss_sum.zero_()

    def _stop_if_collapsed(self) -> None:
        needed = 1 if self.done == self.course.steps else LOW_READINGS_TO_STOP
        latest = self.readings[-needed:]
        if len(latest) == needed and all(reading.collapsed for reading in latest):
            raise CollapseError(
                f"Training collapsed by step {self.done:,}: different patches get nearly the same embedding (spread "
                f"{latest[-1].spread:.2f}, where near 1 is healthy). Check that the slides hold varied tissue, or "
                "launch again with a lower learning rate or a larger batch."
            )

    def _save(self) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            tensors[f"momentum/{name}"] = self.optimiser.state[parameter]["momentum_buffer"]
        facts = {"identity": self.course.identity, "done": self.done, "readings": self.readings}
        write_tensors(self.course.checkpoint, tensors | {"loss_sum": self._loss_sum}, facts)

    def _resume(self) -> None:
        try:
            tensors, facts = read_tensors(self.course.checkpoint)
        except TrainingError:
            return  # starting again gives the same network
        if facts.get("identity") != self.course.identity:
            return
        self.network.load_state_dict(_within(tensors, "network/"))
        for name, parameter in self.network.named_parameters():
            # The fused step needs each buffer laid out like its parameter, and the file's are not channels last.
            buffer = torch.empty_like(parameter).copy_(tensors[f"momentum/{name}"])
            self.optimiser.state[parameter]["momentum_buffer"] = buffer
        self._loss_sum.copy_(tensors["loss_sum"])
        self.done, self.readings = facts["done"], [Reading(*values) for values in facts["readings"]]


def sample(slide: StreamSlide, count: int, generator: np.random.Generator) -> StreamSlide:
    """The slide with at most `count` of its patches."""
    coords = slide.grid.coords
    kept = np.sort(generator.choice(len(coords), min(count, len(coords)), replace=False))
    return slide._replace(grid=replace(slide.grid, coords=coords[kept]))


def _within(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
