"""Where preprocessing leaves a visit's files. Lists ask about thousands of visits, so this reads no image."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cases import store
from mri.models import Scan

VERSION = 1  # Raise it when a change to mri.imaging alters the result.
_SIMPLE_ITK = version("simpleitk")


def visit_key(scans: Mapping[str, Scan]) -> str:
    return store.fingerprint(VERSION, _SIMPLE_ITK, {kind: scan.digest for kind, scan in scans.items()})


@dataclass(frozen=True)
class VisitFiles:
    visit_key: str

    def has(self, kind: str, suffix: str = ".mha") -> bool:
        return os.access(self._name(kind, suffix), os.F_OK)

    def has_frame(self, kinds: Collection[str]) -> bool:
        """Whether the facts and masks are there, for a visit with these kinds of scan."""
        masks = (kind for kind in Scan.MASKS if kind in kinds or kind == Scan.Kind.BRAIN_MASK)
        return self.has("facts", ".json") and all(map(self.has, masks))

    def path(self, kind: str, suffix: str = ".mha") -> Path:
        return Path(self._name(kind, suffix))

    @property
    def facts_path(self) -> Path:
        return self.path("facts", ".json")

    @cached_property
    def facts(self) -> dict[str, Any]:
        """`reference`, `mask_source`, `brain_only` and `brain_ml`."""
        return json.loads(self.facts_path.read_text())

    def _name(self, kind: str, suffix: str) -> str:
        return store.cached_name("scans", self.visit_key, f"-{kind}{suffix}")
