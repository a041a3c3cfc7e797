"""What the store holds, and clean-up of its cache."""

import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from django.db import transaction

from cases import audit, store, traces
from cases.access import Visitor
from cases.errors import Refused
from cases.models import Cohort

STALE_DRAFT_SECONDS = 24 * 3600
FILES_PER_TURN = 100


@dataclass(frozen=True)
class Use:
    kind: str
    files: int
    bytes: int


def measure(folder: Path) -> Use:
    return _use(folder.name, [status for _, status in _files_in(folder)])


def use_by_kind(root: Path) -> list[Use]:
    uses = [measure(folder) for folder in root.glob("*/") if folder.name != traces.NOTES]
    return sorted((use for use in uses if use.files), key=lambda use: -use.bytes)


def stale_drafts() -> Use:
    return _use("drafts", [status for _, status in _stale_drafts()])


def jobs_are_running() -> bool:
    return Cohort.objects.filter(jobs__state="running").exists()


def clean_cache(user: Visitor, kinds: Sequence[str], needed: Callable[[], Container[Path]]) -> Use:
    """Remove these kinds of cached file, save for the `needed` ones, and the cache's stale drafts."""
    found = dict(_stale_drafts())
    for folder in store.cache_root().glob("*/"):
        if folder.name in kinds and folder.name != traces.NOTES:
            found |= {path: status for path, status in _files_in(folder) if not _is_draft(path)}
    with transaction.atomic():
        _refuse_while_jobs_run()
        spared = needed()
    doomed = [path for path in found if path not in spared]
    removed = []
    try:
        # In short turns. No job can start during one, since it holds the database's write lock.
        for start in range(0, len(doomed), FILES_PER_TURN):
            with transaction.atomic():
                _refuse_while_jobs_run()
                for path in doomed[start : start + FILES_PER_TURN]:
                    path.unlink(missing_ok=True)
                    removed.append(found[path])
    finally:
        audit.record(user, "cleaned", f"{len(removed):,} files from the cache", None)
    return _use("cache", removed)


def _refuse_while_jobs_run() -> None:
    if jobs_are_running():
        raise Refused("A running job may be using the cache. Clean up once it has finished, or cancel it.")


def _use(kind: str, statuses: list[os.stat_result]) -> Use:
    return Use(kind, len(statuses), sum(status.st_size for status in statuses))


def _is_draft(path: Path) -> bool:
    return path.name.startswith(store.DRAFT_PREFIX)


def _stale_drafts() -> Iterator[tuple[Path, os.stat_result]]:
    """A fresh draft may be one that a page is writing."""
    before = time.time() - STALE_DRAFT_SECONDS
    return ((path, stat) for path, stat in _files_in(store.cache_root()) if _is_draft(path) and stat.st_mtime < before)


def _files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            with suppress(FileNotFoundError):  # a job renames its drafts meanwhile
                yield path, path.lstat()
