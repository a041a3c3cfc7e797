"""What a method's network gives the shared training loop."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from training.learning.bags import BagLayout


class Dropout(nn.Dropout):
    """On a CPU one random number decides four values, since drawing is what takes the time."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        dropped, count = round(self.p * 2**16), values.numel()
        draws = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[:count].view(values.shape) >= dropped - 2**15
        return values * kept.to(values.dtype).mul_(2**16 / (2**16 - dropped))


class BagNetwork(nn.Module):
    """Classifies bags in two steps: a few values for each patch alone, then their pooling over each bag.

    Only the first step sees features, so a bag of any size can go through it in blocks.
    """

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, hidden_width)
        self.feature_mean = nn.Buffer(torch.zeros(width))
        self.feature_scale = nn.Buffer(torch.ones(width))

    def standardise(self, mean: Tensor, variance: Tensor) -> None:
        self.feature_mean.copy_(mean)
        # The floor keeps a feature that barely varies in training from swamping a slide where it does.
        self.feature_scale.copy_((variance + 0.1 * variance.mean() + 1e-8).rsqrt())

    def project(self, features: Tensor) -> Tensor:
        """The first layer on standardised features. Standardising its weights instead saves a pass over the bag."""
        weight = self.projection.weight * self.feature_scale
        return linear(features, weight, self.projection.bias - (weight * self.feature_mean).sum(1))

    def forward(self, features: Tensor) -> Tensor:
        """[patches, width] to float32 [patches, k]."""
        raise NotImplementedError

    def pool(self, values: Tensor, layout: BagLayout) -> Tensor:
        """`forward`'s values as `layout.pad` arranges them, to logits [bags, classes]."""
        raise NotImplementedError

    def losses(self, values: Tensor, layout: BagLayout, labels: Tensor) -> Tensor:
        """The training loss of each bag."""
        return cross_entropy(self.pool(values, layout), labels, reduction="none")

    def explain(self, values: Tensor, predicted: int) -> tuple[Tensor, Tensor]:
        """One bag's values [patches, k] to its attention [patches] and its patches' logits [patches, classes].

        A network that has no attention gives zeros.
        """
        raise NotImplementedError
