"""Reads a whole volume through windows the size of a training crop.

A network that was trained on crops is miscalibrated on anything larger, whose mean pooling thins out a lesion.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from training.learning.gradcam import grad_cam
from training.learning.memory import WithinMemory
from training.learning.resnet3d.settings import Resnet3dSettings

Window = tuple[slice, ...]


def windows_of(settings: Resnet3dSettings) -> list[Window]:
    """The crop in each corner. A crop is at least half the size, so they cover every voxel."""
    spans = [slice(start, start + settings.crop) for start in sorted({0, settings.size - settings.crop})]
    return list(itertools.product(spans, repeat=3))


def cut(volume: Tensor, windows: list[Window]) -> Tensor:
    """[channels, z, y, x] as a batch of its windows."""
    return torch.stack([volume[:, z, y, x] for z, y, x in windows]).contiguous(memory_format=torch.channels_last_3d)


class _Contrast(nn.Module):
    """Logits less their mean. What all classes share is never trained, and would only add noise to a map."""

    def forward(self, logits: Tensor) -> Tensor:
        return logits - logits.mean(1, keepdim=True)


def activation(network: nn.Module, volume: Tensor, class_index: int, settings: Resnet3dSettings) -> Tensor:
    """Grad-CAM of the last convolutional stage, on the volume's own grid, with a peak of 1 unless it is all 0."""
    windows, contrasted = windows_of(settings), nn.Sequential(network, _Contrast())

    def cells_of(crops: Tensor) -> Tensor:
        wanted = torch.full((len(crops),), class_index, device=crops.device)
        return grad_cam(contrasted, network.get_submodule("layer4"), crops, wanted)[1]

    cells = WithinMemory()(cells_of, cut(volume, windows))
    total, count = volume.new_zeros((2, *volume.shape[1:]))
    for window, part in zip(windows, on_voxels(cells, settings.stride, settings.crop), strict=True):
        total[window] += part
        count[window] += 1
    mean = total / count
    return mean / mean.max().clamp(min=1e-30)


def on_voxels(cells: Tensor, stride: int, side: int) -> Tensor:
    """Padded strides centre cell i on voxel i × stride. Plain resizing would shift the map by half a cell."""
    padded = pad(cells[:, None], (0, 1) * 3, mode="replicate")
    spread = interpolate(padded, size=(cells.shape[1] * stride + 1,) * 3, mode="trilinear", align_corners=True)
    return spread[:, 0, :side, :side, :side]
