"""CLAM: gated attention over a bag's patches, with an optional loss on its most and least attended ones.

After Lu et al., "Data-efficient and weakly supervised computational pathology on whole-slide images" (2021).
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus

from training.learning.bags import BagLayout
from training.learning.network import BagNetwork, Dropout
from training.learning.settings import ClamSettings


class Clam(BagNetwork):
    """The classifier is linear, so pooling the patches' logits equals classifying their pooled representation.

    That leaves a few numbers per patch to pool, rather than hundreds.
    """

    def __init__(self, settings: ClamSettings, width: int, n_classes: int) -> None:
        super().__init__(width, settings.hidden_width)
        self.settings, self.n_classes = settings, n_classes
        self.branches = n_classes if settings.branches == "multi" else 1
        gate = settings.hidden_width // 2
        # One matrix product gives the two halves of the gate, the class logits and the instance logits.
        # Spare outputs round its width up to a multiple of 8, which tensor cores need.
        self.head_widths = [gate, gate, 2 * n_classes, -2 * (gate + n_classes) % 8]
        self.heads = nn.Linear(settings.hidden_width, sum(self.head_widths))
        self.attention = nn.Linear(gate, self.branches, bias=False)
        self.dropout = Dropout(settings.dropout)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.dropout(self.project(features).relu_())
        content, gate, logits, _ = self.heads(hidden).split(self.head_widths, dim=1)
        return torch.cat([self.attention(content.tanh() * gate.sigmoid()), logits], dim=1).float()

    def pool(self, values: Tensor, layout: BagLayout) -> Tensor:
        scores, logits, _ = self._parts(values)
        return (scores.masked_fill(layout.padding, -torch.inf).softmax(-1) * logits).sum(-1).T

    def losses(self, values: Tensor, layout: BagLayout, labels: Tensor) -> Tensor:
        bag_losses = super().losses(values, layout, labels)
        if not self.settings.instance_loss:
            return bag_losses
        return bag_losses.lerp(self._instance_losses(values, layout, labels), self.settings.instance_weight)

    def explain(self, values: Tensor, predicted: int) -> tuple[Tensor, Tensor]:
        scores, logits, _ = self._parts(values.T)
        return scores[predicted if self.branches > 1 else 0].softmax(0), logits.T

    def _parts(self, values: Tensor) -> tuple[Tensor, ...]:
        """Attention scores, class logits and instance logits."""
        return values.split([self.branches, self.n_classes, self.n_classes])

    def _instance_losses(self, values: Tensor, layout: BagLayout, labels: Tensor) -> Tensor:
        """Each class has a yes-or-no classifier of patches.

        The bag's own class must say yes to the k most attended and no to the k least; the others no to the k most.
        """
        scores, _, logits = self._parts(values)
        most = min(self.settings.instance_patches, layout.longest)
        k = (layout.lengths // 2).clamp(max=most)  # no patch is at both ends, and a lone patch is at neither
        counted = torch.arange(most, device=k.device) < k[:, None]

        def logits_of_highest(ranking: Tensor) -> Tensor:
            patches = ranking.masked_fill(layout.padding, -torch.inf).topk(most).indices
            return logits.gather(-1, patches.expand(self.n_classes, -1, -1))

        top, bottom = logits_of_highest(scores.detach()), logits_of_highest(-scores.detach())
        own = one_hot(labels, self.n_classes).T[:, :, None].bool()
        losses = torch.where(own, (softplus(-top) + softplus(bottom)) / 2, softplus(top))
        return (losses * counted).sum(-1).mean(0) / k.clamp(min=1)


def build(settings: ClamSettings, width: int, n_classes: int) -> BagNetwork:
    return Clam(settings, width, n_classes)
