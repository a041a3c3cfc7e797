"""Multi-head attention pooling, after Jin et al. (2023)."""

import torch
from torch import Tensor, nn

from training.learning.bags import BagLayout
from training.learning.network import BagNetwork, Dropout


class MultiHeadPooling(BagNetwork):
    """A patch's values are its score from each head, and then each head's share of its class logits.

    The classifier is linear, so pooling those shares equals classifying the heads' pooled features, joined.
    """

    def __init__(self, width: int, n_classes: int, heads: int, head_width: int, dropout: float) -> None:
        super().__init__(width, heads * head_width)
        self.heads = heads
        self.norm = nn.BatchNorm1d(heads * head_width)
        self.dropout = Dropout(dropout)
        self.scorers = nn.Parameter(torch.empty(heads, head_width).uniform_(-1, 1) / head_width**0.5)
        self.classifier = nn.Linear(width, heads * n_classes)

    def forward(self, features: Tensor) -> Tensor:
        # Only the attention is batch-normalised: done to the pooled features, it would erase a lone bag's class.
        hidden = self.dropout(self.norm(self.project(features)).tanh())
        scores = (hidden.unflatten(1, self.scorers.shape) * self.scorers).sum(2)
        shares = self.classifier(self.dropout((features - self.feature_mean) * self.feature_scale)) / self.heads
        return torch.cat([scores, shares], dim=1).float()

    def pool(self, values: Tensor, layout: BagLayout) -> Tensor:
        attention = values[: self.heads].masked_fill(layout.padding, -torch.inf).softmax(-1)
        return (attention[:, None] * values[self.heads :].unflatten(0, (self.heads, -1))).sum((0, 3)).T

    def explain(self, values: Tensor, predicted: int) -> tuple[Tensor, Tensor]:
        return self.attention(values).mean(1), values[:, self.heads :].unflatten(1, (self.heads, -1)).sum(1)

    def attention(self, values: Tensor) -> Tensor:
        """[patches, heads], where each head sums to 1."""
        return values[:, : self.heads].softmax(0)
