"""A frozen ResNet for inference, built from its weights alone: batch norm folded, channels last, fused ReLU."""

from collections.abc import Mapping
from itertools import count, takewhile

import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d

from training.learning.encoders import EncoderPreset

BATCH_NORM_EPS = 1e-5
ONEDNN = torch.ops.mkldnn  # the fused convolutions that torch's own compiler calls on a CPU


class FoldedResNet:
    """Normalised images [n, 3, height, width] of this dtype to features [n, channels]. Threads can share it.

    `weights` are named as timm and torchvision name them.
    """

    def __init__(self, weights: Mapping[str, Tensor], stages: int, device: torch.device, dtype: torch.dtype):
        def folded(conv: str, norm: str, stride: int) -> _Convolution:
            scale = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + BATCH_NORM_EPS).rsqrt()
            weight = weights[f"{conv}.weight"] * scale[:, None, None, None]
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
            return _Convolution(weight.to(device, dtype), bias.to(device, dtype), stride)

        def block(name: str, stride: int) -> tuple[list[_Convolution], _Convolution | None]:
            # The stride belongs to the first 3x3 convolution: the second of a bottleneck's three.
            strides = (1, stride, 1) if f"{name}.conv3.weight" in weights else (stride, 1)
            layers = [folded(f"{name}.conv{i}", f"{name}.bn{i}", step) for i, step in enumerate(strides, 1)]
            projects = f"{name}.downsample.0.weight" in weights
            return layers, folded(f"{name}.downsample.0", f"{name}.downsample.1", stride) if projects else None

        self.stem = folded("conv1", "bn1", 2)
        self.blocks = [
            block(name, 2 if stage > 1 and name.endswith(".0") else 1)
            for stage in range(1, stages + 1)
            for name in takewhile(lambda n: f"{n}.conv1.weight" in weights, (f"layer{stage}.{i}" for i in count()))
        ]

    def __call__(self, images: Tensor) -> Tensor:
        x = max_pool2d(self.stem.relu(images), 3, 2, 1)
        for layers, projection in self.blocks:
            shortcut = projection.linear(x) if projection else x
            for layer in layers[:-1]:
                x = layer.relu(x)
            x = layers[-1].relu(x, shortcut)
        return x.mean((2, 3))


class FrozenResNet(FoldedResNet):
    """Takes patches [n, height, width, 3], from 0 to 255."""

    def __init__(self, weights: Mapping[str, Tensor], preset: EncoderPreset, device: torch.device, dtype: torch.dtype):
        super().__init__(weights, preset.stages, device, dtype)
        mean, std = torch.tensor(preset.mean), torch.tensor(preset.std)
        self.scale, self.shift = (1 / (255 * std)).to(device, dtype), (-mean / std).to(device, dtype)

    def __call__(self, patches: Tensor) -> Tensor:
        return super().__call__(torch.addcmul(self.shift, patches.to(self.scale.dtype), self.scale).permute(0, 3, 1, 2))


class _Convolution:
    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        self.weight = weight.contiguous(memory_format=torch.channels_last)
        self.bias = bias
        padding = weight.shape[-1] // 2
        self.geometry = ((stride, stride), (padding, padding), (1, 1), 1)  # stride, padding, dilation, groups
        self.by_cudnn = weight.is_cuda and torch.version.hip is None and torch.backends.cudnn.is_acceptable(weight)
        self.by_onednn = weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        self._packed: Tensor | None = None

    def linear(self, x: Tensor) -> Tensor:
        if self.by_onednn:
            return ONEDNN._convolution_pointwise(x, *self._for_onednn(x), "none", [], "")
        return conv2d(x, self.weight, self.bias, *self.geometry)

    def relu(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """It may overwrite `shortcut`."""
        if shortcut is None:
            if self.by_cudnn:
                return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.geometry)
            if self.by_onednn:
                return ONEDNN._convolution_pointwise(x, *self._for_onednn(x), "relu", [], "")
            return self.linear(x).relu_()
        if self.by_cudnn:
            return torch.cudnn_convolution_add_relu(x, self.weight, shortcut, 1.0, self.bias, *self.geometry)
        if self.by_onednn:
            return ONEDNN._convolution_pointwise_.binary(shortcut, x, *self._for_onednn(x), "add", 1.0, "relu", [], "")
        return self.linear(x).add_(shortcut).relu_()

    def _for_onednn(self, x: Tensor) -> tuple:
        """The weight is laid out in its blocks once. `conv2d` would do that for every batch."""
        stride, padding, dilation, groups = self.geometry
        if self._packed is None:
            self._packed = ONEDNN._reorder_convolution_weight(self.weight, padding, stride, dilation, groups, x.shape)
        return self._packed, self.bias, padding, stride, dilation, groups
