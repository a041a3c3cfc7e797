"""What happens when the device runs out of memory: give way where the result stays the same, or say what to change."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from training.learning.examples import TrainingError

T = TypeVar("T")

NO_ROOM_TO_SCORE = "The GPU has too little free memory to run this model. Free some, then retry the job."


def no_room_to_train(setting: str) -> str:
    return (
        "The GPU has too little free memory for a training step. Free some and retry the job, which keeps what it has "
        f"finished, or launch again with a smaller {setting}."
    )


def giving_way(work: Callable[[], T], make_room: Callable[[], bool], refusal: Exception) -> T:
    """Begins `work` again after each lack of memory, for as long as `make_room` can do something about it."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if not make_room():
                raise refusal from None


def drop_half(kept: dict, keys: list) -> bool:
    """A `make_room` for a cache on the device."""
    for key in keys[len(keys) // 2 :]:
        del kept[key]
    return bool(keys)


class WithinMemory:
    """Works through a batch in as few equal parts as the device has room for, and remembers how large those are.

    For inference only, where a row's result owes nothing to the other rows.
    """

    def __init__(self, refusal: type[Exception] = TrainingError, advice: str = NO_ROOM_TO_SCORE) -> None:
        self.refusal, self.advice = refusal, advice
        self.most: int | None = None

    def __call__(self, work: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        def in_parts() -> Tensor:
            if self.most is None or len(batch) <= self.most:
                return work(batch)
            return torch.cat([work(part) for part in batch.split(self.most)])

        def halve() -> bool:
            failed = min(self.most or len(batch), len(batch))
            if failed > 1:
                self.most = failed // 2
            return failed > 1

        return giving_way(in_parts, halve, self.refusal(self.advice))
