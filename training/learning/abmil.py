"""Plain attention MIL, after Ilse et al., "Attention-based deep multiple instance learning" (2018)."""

import torch
from torch import Tensor, nn

from training.learning.bags import BagLayout
from training.learning.network import BagNetwork, Dropout
from training.learning.settings import AttentionSettings


class Abmil(BagNetwork):
    """A patch's values are its attention score and then its class logits."""

    def __init__(self, settings: AttentionSettings, width: int, n_classes: int) -> None:
        super().__init__(width, hidden := settings.hidden_width)
        self.dropout = Dropout(settings.dropout)
        self.attention = nn.Sequential(nn.Linear(hidden, hidden // 2), nn.Tanh(), nn.Linear(hidden // 2, 1, bias=False))
        self.classifier = nn.Linear(hidden, n_classes)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.dropout(self.project(features).relu_())
        return torch.cat([self.attention(hidden), self.classifier(hidden)], dim=1).float()

    def pool(self, values: Tensor, layout: BagLayout) -> Tensor:
        return (values[:1].masked_fill(layout.padding, -torch.inf).softmax(-1) * values[1:]).sum(-1).T

    def explain(self, values: Tensor, predicted: int) -> tuple[Tensor, Tensor]:
        return values[:, 0].softmax(0), values[:, 1:]


def build(settings: AttentionSettings, width: int, n_classes: int) -> BagNetwork:
    return Abmil(settings, width, n_classes)
