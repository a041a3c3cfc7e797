"""`torch.compile` for long runs on a GPU, with a way back: it needs a C compiler, and fails in many ways."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import nn

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Some five minutes of training on a fast GPU, where fusing batch norm and ReLU should earn back a minute's compiling.
IMAGES_WORTH_COMPILING = 1_000_000


class Compilation:
    def __init__(self) -> None:
        self.modules: list[nn.Module] = []
        self.failed = False

    def start(self, modules: Iterable[nn.Module], compiler: Callable[..., Callable] = torch.compile) -> None:
        """Their `forward` alone, so weights keep their names. Starting again on the same modules changes nothing."""
        if not self.failed:
            self.modules = list(modules)
            for module in self.modules:
                if "forward" not in vars(module):
                    module.forward = compiler(module.forward, dynamic=False)

    def run(self, work: Callable[[], T]) -> T:
        """`work` calls the modules. If it fails, it is done again with them as they were."""
        try:
            return work()
        except Exception as error:
            if not self.modules or isinstance(error, torch.OutOfMemoryError):
                raise
            logger.warning("The network runs uncompiled: %s", error)
        for module in self.modules:
            del module.forward
        self.modules, self.failed = [], True
        return work()
