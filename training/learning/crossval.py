"""Training and predicting over bags of features."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from training.learning.bags import BagStore, Budget
from training.learning.devices import Device, pick_device
from training.learning.epochs import EpochTrainer
from training.learning.examples import Example, Prediction
from training.learning.feature_files import FeatureError
from training.learning.fold_model import FoldModel
from training.learning.methods import Method
from training.learning.network import BagNetwork
from training.learning.settings import GradientSettings
from training.learning.steps import bag_logits, explained_predictions, train_epoch

__all__ = ["FoldModel", "FoldTrainer", "predict"]


class FoldTrainer(EpochTrainer[Example]):
    """Keeps the examples' bags in memory from fold to fold, as far as `budget` allows."""

    def __init__(
        self,
        method: Method,
        settings: GradientSettings,
        examples: Iterable[Example],
        n_classes: int,
        device: Device = None,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(method, settings, examples, n_classes, device)
        self.store = BagStore(self.examples, self.device, budget or Budget.available(self.device))
        self.width, self.encoder = self.store.width, self.store.encoder

    def predict(self, model: FoldModel, case_ids: Collection[str]) -> Iterator[Prediction]:
        """One prediction for each example of these cases, ordered by case id and key."""
        return _predict(model, self.store, self._of_cases(case_ids))

    def _make_room(self) -> bool:
        return self.store.make_room()

    def _build(self, train: Sequence[Example]) -> BagNetwork:
        network = super()._build(train)
        if self.settings.standardise:
            network.standardise(*self.store.mean_and_variance(train))
        return network

    def _train_epoch(
        self,
        network: BagNetwork,
        optimiser: torch.optim.Optimizer,
        examples: Sequence[Example],
        class_weights: Tensor,
        number: int,
        rng: np.random.Generator,
    ) -> float:
        return train_epoch(network, optimiser, self.store, examples, class_weights, self.settings.batch_size, rng)

    def _logits(self, network: BagNetwork, examples: Sequence[Example]) -> Tensor:
        return bag_logits(network, self.store, examples)


def predict(model: FoldModel, examples: Iterable[Example], device: Device = None) -> Iterator[Prediction]:
    """Predictions for new cases or slides, in the order given."""
    examples = list(examples)
    if not examples:
        return iter(())
    return _predict(model, BagStore(examples, pick_device(device), Budget(0, 0)), examples)


def _predict(model: FoldModel, store: BagStore, examples: Sequence[Example]) -> Iterator[Prediction]:
    if store.encoder != model.encoder:
        raise FeatureError(
            f"The model learnt from features of {model.encoder}, but these are from {store.encoder}; "
            "extract them with the model's encoder."
        )
    return explained_predictions(model.network(store.device), model.temperature, store, examples)
