"""Where studies get models' opinions from. The app that trains them lies above this one, and registers a module."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from django.db.models import QuerySet

from analytics.stats.ratings import Rating
from analytics.targets import Target
from cases.access import Visitor
from cases.models import Task

HeldOut = dict[tuple[int, int | None], list[Rating]]

_registered: list[str] = []


@dataclass(frozen=True)
class Model:
    """A finished experiment."""

    id: int
    name: str
    target: Target
    unit: str
    reads_slides: bool = True  # if not, readers can be compared with it, but it has no overlay to show them
    version: str = ""  # changes whenever its predictions do

    def answers_per(self, unit: str) -> bool:
        """Its slides can be averaged into a case, but a case cannot be split into slides."""
        return self.unit in (unit, Task.Level.SLIDE)


class Source(Protocol):
    def models_of(self, task: Task, user: Visitor | None) -> list[Model]:
        """The newest first."""

    def tested_slides(self, model: int) -> set[int]:
        """Those that have a held-out opinion, and still the content that it was formed on."""

    def held_out(self, model: int, cases: QuerySet[Any]) -> HeldOut:
        """For these ids of cases: a rating for each repeat, by case and, if slides were scored singly, slide."""

    def opinion(self, model: int, slide: int) -> dict[str, Any]:
        """As the viewer's panel shows it. Raises LookupError if there is none."""

    def layer_png(self, model: int, slide: int, key: str) -> bytes:
        """Raises LookupError if there is none."""


def register(module: str) -> None:
    _registered[:] = [module]


def source() -> Source:
    return cast(Source, import_module(_registered[0]))
