"""SimSiam with a backbone small enough to train in seconds."""

import torch
from torch import nn

from training.learning.simsiam import Course, Trainer
from training.learning.simsiam_network import SimSiam
from training.learning.simsiam_settings import SimSiamSettings


def small_trainer(slides, checkpoint, checkpoint_seconds=120, identity="", device="cpu", **settings):
    course = Course(SimSiamSettings(**settings), slides, None, checkpoint, identity, checkpoint_seconds)
    torch.manual_seed(course.settings.seed)
    layers = [
        layer
        for inputs, outputs in ((3, 16), (16, 32), (32, 64))
        for layer in (nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
    ]
    backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Trainer(course, torch.device(device), network=SimSiam(backbone, 64, 128))
