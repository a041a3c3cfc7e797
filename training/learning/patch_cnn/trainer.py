"""Trains a classifier of single patches, which are read from the slides and altered on the device."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from training.learning import augmentation as aug
from training.learning.calibration import fit_temperature
from training.learning.compiling import IMAGES_WORTH_COMPILING, Compilation
from training.learning.devices import Device, reusing_memory, upload
from training.learning.encoders import EncoderError
from training.learning.epochs import EpochTrainer
from training.learning.examples import TrainingError
from training.learning.methods import Method
from training.learning.patch_cnn.agreement import accuracy, confusion, kappa
from training.learning.patch_cnn.examples import UNLABELLED, LabelledSlide, PatchExample
from training.learning.patch_cnn.network import PatchNetwork, imagenet_weights
from training.learning.patch_cnn.scoring import network_input, precision, score_slides
from training.learning.patch_cnn.settings import NetworkSettings
from training.learning.patch_stream import PatchStream, StreamSlide
from training.learning.weights import Weights

CYCLES_PER_EPOCH = 2  # up in a quarter of an epoch, and down in the next
LOWEST_RATE = 0.01  # of the highest
MOMENTUM = 0.9


class PatchTrainer(EpochTrainer[PatchExample]):
    """Trains the first of the settings' architectures. `method.load().build` must make a `PatchNetwork`."""

    width = 3

    def __init__(
        self,
        method: Method,
        settings: NetworkSettings,
        examples: Iterable[PatchExample],
        n_classes: int,
        device: Device = None,
    ) -> None:
        super().__init__(method, settings, examples, n_classes, device)
        self.encoder = f"{settings.architectures[0]}:{settings.start}"
        self.compilation = Compilation()
        torch.backends.cudnn.benchmark = True  # the network meets few shapes

    def _build(self, train: Sequence[PatchExample]) -> PatchNetwork:
        start = fetch_start(self.settings, self.settings.architectures[0])
        return PatchNetwork(self.settings, self.n_classes, start).to(self.device)

    def _optimiser(self, network: PatchNetwork) -> torch.optim.Optimizer:
        settings, learnt = self.settings, [each for each in network.parameters() if each.requires_grad]
        if settings.optimiser == "sgd":
            return torch.optim.SGD(learnt, momentum=MOMENTUM, weight_decay=settings.weight_decay, fused=True)
        return torch.optim.Adam(learnt, weight_decay=settings.weight_decay, fused=True)

    def _train_epoch(
        self,
        network: PatchNetwork,
        optimiser: torch.optim.Optimizer,
        examples: Sequence[PatchExample],
        class_weights: Tensor,
        number: int,
        rng: np.random.Generator,
    ) -> float:
        slides = self._sample(examples, rng)
        if not slides:
            raise TrainingError("No patch of the training cases has a label; check their regions' classes.")
        labels = np.concatenate([slide.labels for slide in slides])
        starts = np.cumsum([0, *(len(slide.labels) for slide in slides)])
        seed, size = int(rng.integers(2**63)), min(self.settings.batch_size, len(labels))
        stream = PatchStream(streamed(slides), size, seed, pin=self.device.type == "cuda")
        steps, total = stream.steps_per_epoch, torch.zeros((), device=self.device)
        alter = augmenter(self.settings, network.side)
        if self.device.type == "cuda" and len(labels) * self.settings.epochs >= IMAGES_WORTH_COMPILING:
            self.compilation.start([network])

        def find_gradients(images: Tensor, truth: Tensor) -> Tensor:
            optimiser.zero_grad()
            with precision(self.device):
                logits = network(network_input(network, images))
            loss = cross_entropy(logits.float(), truth, class_weights)
            loss.backward()
            return loss.detach()

        network.train()
        with reusing_memory(self.device), closing(stream.shuffled(0, steps)) as batches:
            for step, batch in enumerate(batches):
                optimiser.param_groups[0]["lr"] = learning_rate(self.settings, number - 1 + (step + 0.5) / steps)
                truth = upload(torch.from_numpy(labels[starts[batch.slides] + batch.patches]), self.device)
                images = alter(aug.to_images(upload(batch.pixels, self.device)), aug.Dice(seed, step))
                total += self.compilation.run(partial(find_gradients, images, truth))
                optimiser.step()
        return float(total) / steps

    def _validate(self, network: Any, validation: Sequence[PatchExample], class_weights: Tensor) -> tuple[Any, Any]:
        logits, labels = self.held_out(network, validation)
        if not len(labels):
            return None, None
        loss = float(cross_entropy(logits, labels, class_weights))
        if self.settings.choose_by == "loss":
            return loss, None
        counts = confusion(labels.numpy(), logits.argmax(1).numpy(), self.n_classes)
        return loss, accuracy(counts) if self.n_classes == 2 else kappa(counts) or 0.0

    def _temperature(self, network: Any, validation: Sequence[PatchExample], class_weights: Tensor) -> float:
        logits, labels = self.held_out(network, validation)
        return fit_temperature(logits, labels, class_weights[labels]) if len(labels) else 1.0

    def held_out(self, network: PatchNetwork, examples: Sequence[PatchExample]) -> tuple[Tensor, Tensor]:
        """Float64 logits and labels of a sample of their patches, which is the same at every call."""
        slides = self._sample(examples, np.random.default_rng(self.settings.seed))
        logits = [torch.empty(0, self.n_classes), *score_slides(network, streamed(slides))]
        labels = np.concatenate([np.empty(0, np.int64), *(slide.labels for slide in slides)])
        return torch.cat(logits).double(), torch.from_numpy(labels)

    def _class_weights(self, train: Sequence[PatchExample]) -> Tensor:
        """They average 1 over an epoch's patches."""
        if not self.settings.class_weighting:
            return torch.ones(self.n_classes, dtype=torch.float64)
        counts = torch.zeros(self.n_classes, dtype=torch.float64)
        for slide in self._sample(train, np.random.default_rng(0)):
            counts += torch.from_numpy(np.bincount(slide.labels, minlength=self.n_classes))
        return counts.sum() / (counts.count_nonzero() * counts.clamp(min=1))

    def _sample(self, examples: Sequence[PatchExample], rng: np.random.Generator) -> list[LabelledSlide]:
        slides = (slide for example in examples for slide in example.slides if (slide.labels != UNLABELLED).any())
        return [slide.sample(self.settings.patches_per_slide, rng) for slide in slides]


def fetch_start(settings: NetworkSettings, architecture: str) -> Weights | None:
    try:
        return imagenet_weights(architecture) if settings.start == "imagenet" else None
    except EncoderError as error:
        raise TrainingError(str(error)) from error


def streamed(slides: Iterable[LabelledSlide]) -> list[StreamSlide]:
    return [StreamSlide(slide.path, slide.grid) for slide in slides]


def augmenter(settings: NetworkSettings, side: int | None) -> aug.Operation:
    mirror = aug.one_of({"": None, "Flip": aug.flip})
    geometry = aug.warp(aug.rotate(settings.rotation), mirror, aug.resized_crop(settings.smallest_crop), side=side)
    if not (strength := settings.colour_strength):
        return geometry
    stains = aug.drawn(aug.hed, *aug.around(1, 0.25 * strength, 3), *aug.around(0, 0.05 * strength, 3))
    return aug.chain(geometry, stains)


def learning_rate(settings: NetworkSettings, epochs_done: float) -> float:
    if settings.schedule == "cyclic":
        height = 1 - abs(2 * (epochs_done * CYCLES_PER_EPOCH % 1) - 1)
    else:
        height = (1 + math.cos(math.pi * (epochs_done / settings.epochs % 1))) / 2
    return settings.learning_rate * (LOWEST_RATE + (1 - LOWEST_RATE) * height)
