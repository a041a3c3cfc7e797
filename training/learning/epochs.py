"""What every network's training shares: seeding, class weights, stopping, checkpoints and calibration."""

import hashlib
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from training.learning.calibration import fit_temperature
from training.learning.devices import Device, describe, pick_device
from training.learning.examples import Epoch, Subject, TrainingError
from training.learning.fold_model import FoldModel
from training.learning.memory import giving_way, no_room_to_train
from training.learning.methods import Method
from training.learning.splits import Fold
from training.learning.stopping import TrainingRun

E = TypeVar("E", bound=Subject)


class EpochTrainer(Generic[E]):
    """Trains one model per fold, in which the fold's test cases play no part.

    A subclass sets `width` and `encoder` (see `FoldModel`), and writes `_train_epoch` and `_logits`. A checkpoint is
    tied to the examples' `repr`, which must therefore name all that they hold.
    """

    width: int
    encoder: str
    batch_setting = "batch size"  # what a user would lower to make a step fit the device

    def __init__(
        self, method: Method, settings: Any, examples: Iterable[E], n_classes: int, device: Device = None
    ) -> None:
        self.method, self.settings, self.n_classes = method, settings, n_classes
        self.examples = sorted(examples, key=lambda example: (example.case_id, example.key))
        if not self.examples:
            raise TrainingError("There are no cases to train on; check the task and the filters.")
        self.device = pick_device(device)

    @property
    def device_name(self) -> str:
        return describe(self.device)

    def train(
        self, fold: Fold, checkpoint: Path | None = None, on_epoch: Callable[[Epoch], None] = lambda epoch: None
    ) -> FoldModel:
        """`on_epoch` hears of every epoch from the first, also after resuming. It may raise to cancel."""
        heard = 0

        def once(epoch: Epoch) -> None:
            nonlocal heard
            if epoch.epoch > heard:
                heard = epoch.epoch
                on_epoch(epoch)

        return self._giving_way(lambda: self._train(fold, checkpoint, once))

    def fine_tune(
        self, model: FoldModel, fold: Fold, case_ids: Collection[str], on_epoch: Callable[[], None] = lambda: None
    ) -> FoldModel:
        """Continues on these cases for a fixed number of epochs, since they are too few to spare any for stopping."""
        return self._giving_way(lambda: self._fine_tune(model, fold, case_ids, on_epoch))

    def _giving_way(self, train: Callable[[], FoldModel]) -> FoldModel:
        """A smaller batch would give another model, so only cached inputs give way."""
        return giving_way(train, self._make_room, TrainingError(no_room_to_train(self.batch_setting)))

    def _make_room(self) -> bool:
        """Frees some of the inputs that are kept on the device, if there are any."""
        return False

    def _train(self, fold: Fold, checkpoint: Path | None, on_epoch: Callable[[Epoch], None]) -> FoldModel:
        settings = self.settings
        train, validation = self._labelled(fold.train), self._labelled(fold.validation)
        if not train:
            raise TrainingError(f"Fold {fold.fold} has no labelled cases to train on; use other splits.")
        class_weights = self._class_weights(train)

        self._seed(fold, 0)
        network = self._build(train)
        optimiser = self._optimiser(network)
        identity = repr((self.method.name, settings, self.encoder, fold.repeat, fold.fold, train, validation))
        run = TrainingRun(network, optimiser, settings, checkpoint, hashlib.sha256(identity.encode()).hexdigest())
        for epoch in run.history:
            on_epoch(epoch)

        device_weights = class_weights.to(self.device, torch.float32)
        while not run.finished:
            number, started = len(run.history) + 1, time.perf_counter()
            rng = self._seed(fold, number)
            loss = self._train_epoch(network, optimiser, train, device_weights, number, rng)
            rate = len(train) / (time.perf_counter() - started)
            held_out, score = self._validate(network, validation, class_weights) if validation else (None, None)
            if not math.isfinite(loss + (held_out or 0)):
                raise TrainingError(f"The loss is not finite in epoch {number}; lower the learning rate.")
            run.record(Epoch(number, loss, held_out, rate, score))
            on_epoch(run.history[-1])

        network.load_state_dict(run.best_weights)
        return FoldModel(
            method=self.method.name,
            settings=settings,
            n_classes=self.n_classes,
            width=self.width,
            encoder=self.encoder,
            best_epoch=run.best_epoch,
            history=run.history,
            temperature=self._temperature(network, validation, class_weights),
            weights={name: tensor.cpu() for name, tensor in run.best_weights.items()},
            details=self._details(network),
        )

    def _fine_tune(
        self, model: FoldModel, fold: Fold, case_ids: Collection[str], on_epoch: Callable[[], None]
    ) -> FoldModel:
        settings, examples = self.settings, self._labelled(case_ids)
        if not examples:
            raise TrainingError(f"Fold {fold.fold} has no readable case to fine-tune on; raise the fine-tuning share.")
        network = model.network(self.device)
        optimiser, weights = self._optimiser(network), self._class_weights(examples).to(self.device, torch.float32)
        for number in range(1, settings.tune_epochs + 1):
            rng = self._seed(fold, settings.epochs + number)
            if not math.isfinite(self._train_epoch(network, optimiser, examples, weights, number, rng)):
                raise TrainingError(f"The loss is not finite in fine-tuning epoch {number}; lower the learning rate.")
            on_epoch()
        class_weights = self._class_weights(self._labelled(fold.train))
        return replace(
            model,
            temperature=self._temperature(network, self._labelled(fold.validation), class_weights),
            weights={name: tensor.cpu() for name, tensor in network.state_dict().items()},
        )

    def _train_epoch(
        self,
        network: Any,
        optimiser: torch.optim.Optimizer,
        examples: Sequence[E],
        class_weights: Tensor,
        number: int,
        rng: np.random.Generator,
    ) -> float:
        """The mean loss. A schedule takes the rate from `number` (from 1), so that resuming changes nothing."""
        raise NotImplementedError

    def _logits(self, network: Any, examples: Sequence[E]) -> Tensor:
        """Float64 [examples, classes], on the host."""
        raise NotImplementedError

    def _build(self, train: Sequence[E]) -> Any:
        """The network as training begins."""
        return self.method.load().build(self.settings, self.width, self.n_classes).to(self.device)

    def _details(self, network: Any) -> dict[str, Any]:
        """See `FoldModel`."""
        return {}

    def _validate(self, network: Any, validation: Sequence[E], class_weights: Tensor) -> tuple[float, float | None]:
        """The loss and, if something else is to choose the epoch, that score."""
        return float(cross_entropy(self._logits(network, validation), labels_of(validation), class_weights)), None

    def _optimiser(self, network: Any) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        return torch.optim.Adam(network.parameters(), rate, weight_decay=decay, fused=True)

    def _temperature(self, network: Any, validation: Sequence[E], class_weights: Tensor) -> float:
        if not validation:
            return 1.0
        labels = labels_of(validation)
        return fit_temperature(self._logits(network, validation), labels, class_weights[labels])

    def _of_cases(self, case_ids: Collection[str]) -> list[E]:
        wanted = set(case_ids)
        examples = [example for example in self.examples if example.case_id in wanted]
        if missing := wanted - {example.case_id for example in examples}:
            raise TrainingError(f"Case {min(missing)!r} has no features; leave it out of the splits.")
        return examples

    def _labelled(self, case_ids: Collection[str]) -> list[E]:
        return [example for example in self._of_cases(case_ids) if example.label is not None]

    def _class_weights(self, train: Sequence[E]) -> Tensor:
        """They average 1 over the training examples."""
        if not self.settings.class_weighting:
            return torch.ones(self.n_classes, dtype=torch.float64)
        counts = labels_of(train).bincount(minlength=self.n_classes).double()
        return len(train) / (counts.count_nonzero() * counts.clamp(min=1))

    def _seed(self, fold: Fold, epoch: int) -> np.random.Generator:
        """Every epoch is seeded afresh, so neither earlier folds nor an interruption can change it."""
        rng = np.random.default_rng([self.settings.seed, fold.repeat, fold.fold, epoch, 1])
        torch.manual_seed(int(rng.integers(2**63)))
        return rng


def labels_of(examples: Sequence[Subject]) -> Tensor:
    return torch.tensor([example.label for example in examples], dtype=torch.long)
