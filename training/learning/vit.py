"""A frozen ViT, or any other timm network, for inference.

Its weights are cast once rather than under autocast, attention is torch's fused kernel, and long runs are compiled.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from training.learning.compiling import Compilation
from training.learning.encoders import EncoderPreset

# Patches times parameters: about a minute's work for a fast GPU, which is when compiling earns back its cost.
WORTH_COMPILING = 2e13


class FrozenTimm:
    """Patches [n, height, width, 3], from 0 to 255, to features [n, width]."""

    def __init__(self, model: nn.Module, preset: EncoderPreset, device: torch.device, dtype: torch.dtype) -> None:
        self.model = model.to(device, dtype)
        self.pooling = preset.pooling
        mean, std = torch.tensor(preset.mean), torch.tensor(preset.std)
        self.scale, self.shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
        self.dtype = dtype
        self.compilation = Compilation()

    def expect(self, patches: int) -> None:
        if self.scale.is_cuda and patches * sum(p.numel() for p in self.model.parameters()) >= WORTH_COMPILING:
            self.compile()

    def compile(self, compiler: Callable[..., Callable] = torch.compile) -> None:
        """Block by block: they are alike, so one compilation serves them all."""
        self.compilation.start(getattr(self.model, "blocks", ()), compiler)

    def __call__(self, patches: Tensor) -> Tensor:
        # Scaled in float32, since bfloat16 would round a whole colour channel the same way.
        images = torch.addcmul(self.shift, patches.float(), self.scale).to(self.dtype).permute(0, 3, 1, 2)
        return self.compilation.run(lambda: self._features(images))

    def _features(self, images: Tensor) -> Tensor:
        if self.pooling == "own":
            return self.model(images)
        tokens = self.model.forward_features(images)  # type: ignore[operator]
        if self.pooling == "class":
            return tokens[:, 0].clone()
        return torch.cat([tokens[:, 0], tokens[:, self.model.num_prefix_tokens :].mean(1)], dim=1)
