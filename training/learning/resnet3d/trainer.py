"""Trains a 3-D ResNet for each fold, and says where it looked."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from training.learning.bags import half_precision
from training.learning.devices import Device, upload
from training.learning.epochs import EpochTrainer, labels_of
from training.learning.fold_model import FoldModel
from training.learning.memory import WithinMemory
from training.learning.methods import Method
from training.learning.resnet3d.augmentation import draw_warps, warp
from training.learning.resnet3d.network import carry_over
from training.learning.resnet3d.settings import DECAY, Resnet3dSettings
from training.learning.resnet3d.volumes import Brain, Volumes
from training.learning.resnet3d.windows import activation, cut, windows_of

LEAST_MOMENTUM = 0.1


@dataclass(frozen=True)
class Start:
    """A trained model to continue from."""

    model: FoldModel
    fingerprint: str


@dataclass(frozen=True)
class Verdict:
    key: str
    probabilities: np.ndarray  # [classes], calibrated, float64
    activation: np.ndarray | None  # [z, y, x]: Grad-CAM of the predicted class, from 0 to 1


class ScanTrainer(EpochTrainer[Brain]):
    def __init__(
        self,
        method: Method,
        settings: Resnet3dSettings,
        brains: Iterable[Brain],
        n_classes: int,
        start: Start | None = None,
        device: Device = None,
    ) -> None:
        super().__init__(method, settings, brains, n_classes, device)
        self.width, self.start, self.encoder = len(settings.sequences), start, start.fingerprint if start else ""
        self.volumes, self.half = Volumes(self.device), half_precision(self.device)
        self.within_memory = WithinMemory()
        torch.backends.cudnn.benchmark = True  # the network only ever meets three shapes

    def predict(self, model: FoldModel, case_ids: Collection[str], explain: bool = False) -> Iterator[Verdict]:
        network, brains = model.network(self.device), self._of_cases(case_ids)
        for brain, volume in zip(brains, self._one_by_one(brains), strict=True):
            probabilities = (self._read(network, volume).double() / model.temperature).softmax(0).cpu().numpy()
            found = activation(network, volume, int(probabilities.argmax()), self.settings) if explain else None
            yield Verdict(brain.key, probabilities, None if found is None else found.cpu().numpy())

    def crops(self, brains: Sequence[Brain], rng: np.random.Generator) -> Iterator[tuple[list[Brain], Tensor]]:
        """One epoch's batches. They are of even sizes, since batch norm does badly on a stray case."""
        settings, order = self.settings, [brains[index] for index in rng.permutation(len(brains))]
        steps = math.ceil(len(order) / settings.batch_size)
        groups = [order[step::steps] for step in range(steps)]
        for group, volumes in zip(groups, self.volumes.batches(groups), strict=True):
            if settings.augment:
                warps = draw_warps(len(group), settings.size, settings.crop, settings.rotation, rng)
                volumes = warp(volumes, upload(torch.from_numpy(warps), self.device), settings.crop)
            yield group, volumes.contiguous(memory_format=torch.channels_last_3d)

    def _make_room(self) -> bool:
        return self.volumes.make_room()

    def _build(self, train: Sequence[Brain]) -> Any:
        network = super()._build(train)
        if self.start:
            model = self.start.model
            carry_over(network, model.weights, model.settings.sequences, self.settings.sequences)
        return network

    def _train_epoch(
        self,
        network: Any,
        optimiser: torch.optim.Optimizer,
        examples: Sequence[Brain],
        class_weights: Tensor,
        number: int,
        rng: np.random.Generator,
    ) -> float:
        for parameters in optimiser.param_groups:
            parameters["lr"] = self._learning_rate(number)
        norms = [module for module in network.train().modules() if isinstance(module, nn.BatchNorm3d)]
        total = torch.zeros((), device=self.device)
        for step, (group, volumes) in enumerate(self.crops(examples, rng), 1):
            for norm in norms:  # an epoch may be a few steps, and statistics of older weights would spoil validation
                norm.momentum = max(LEAST_MOMENTUM, 2 / (step + 1))
            logits = self._forward(network, volumes)
            loss = cross_entropy(logits, upload(labels_of(group), self.device), class_weights, reduction="sum")
            optimiser.zero_grad()
            (loss / len(group)).backward()
            optimiser.step()
            total += loss.detach()
        return float(total) / len(examples)

    def _learning_rate(self, number: int) -> float:
        return self.settings.learning_rate * DECAY ** ((number - 1) // self.settings.decay_every)

    def _logits(self, network: Any, examples: Sequence[Brain]) -> Tensor:
        network.eval()
        return torch.stack([self._read(network, volume) for volume in self._one_by_one(examples)]).double().cpu()

    def _one_by_one(self, brains: Sequence[Brain]) -> Iterator[Tensor]:
        """A case's windows are a batch of their own, so its result owes nothing to the other cases."""
        return (batch[0] for batch in self.volumes.batches([brain] for brain in brains))

    @torch.no_grad()
    def _read(self, network: Any, volume: Tensor) -> Tensor:
        return self.within_memory(partial(self._forward, network), cut(volume, windows_of(self.settings))).mean(0)

    def _forward(self, network: Any, volumes: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.half):
            return network(volumes).float()
