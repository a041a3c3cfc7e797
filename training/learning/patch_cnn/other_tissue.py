"""A further class, for the tissue around the outlines where none of a task's classes stands for it.

A stored model has no output for it: the other logits are counted from its own, which is then always 0.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from training.learning.fold_model import FoldModel
from training.learning.patch_cnn.pooling import OTHER_TISSUE

HEAD = ("head.weight", "head.bias")


def knows_other_tissue(model: FoldModel) -> bool:
    return int(model.weights["background"]) == OTHER_TISSUE


def without_its_output(model: FoldModel) -> FoldModel:
    """From a model whose last class is the other tissue."""
    head = {name: model.weights[name][:-1] - model.weights[name][-1] for name in HEAD}
    return replace(model, n_classes=model.n_classes - 1, weights=model.weights | head)


def with_its_output(model: FoldModel) -> FoldModel:
    head = {name: torch.cat([model.weights[name], torch.zeros_like(model.weights[name][:1])]) for name in HEAD}
    return replace(model, n_classes=model.n_classes + 1, weights=model.weights | head)


def probabilities_of(logits: Tensor, background: int) -> Tensor:
    """[patches, classes]. What a row lacks of 1 is the probability of other tissue."""
    return pad(logits, (0, 1)).softmax(1)[:, :-1] if background == OTHER_TISSUE else logits.softmax(1)
