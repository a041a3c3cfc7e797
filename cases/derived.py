"""What follows from finished results, as JSON in the cache. It is worked out once for all processes: by the job, or
else by the first request. Nothing here checks access, and what is returned is shared, so not to be changed."""

import json
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from django.db import transaction
from django.db.models import Model

from cases import store

KIND = "evaluations"
VERSION = version("coverslip"), 3  # raise the number whenever the same inputs would give another result
MOST_BYTES_REMEMBERED = 16 * 2**20  # of JSON, which takes about five times as much once parsed

_parsed: LRUCache[object, tuple[int, Any]] = LRUCache(MOST_BYTES_REMEMBERED, getsizeof=lambda entry: entry[0])
_remembering = threading.Lock()


def path_for(owners: Iterable[Model], *inputs: object) -> Path:
    """The inputs must stand for all that goes into the file. It is removed when any of the owners is deleted."""
    return store.cached(KIND, store.fingerprint(VERSION, *inputs), f"{''.join(map(_tag, owners))}.json")


def forget(instance: Model, **_: Any) -> None:
    """Receives `post_delete` of the models whose rows are owners."""
    pattern = f"{KIND}/*/*{_tag(instance)}.*"

    def remove() -> None:
        for path in store.cache_root().glob(pattern):
            path.unlink(missing_ok=True)

    transaction.on_commit(remove)


def _tag(owner: Model) -> str:
    return f".{type(owner).__name__[0].lower()}{owner.pk}"


def derived(work: Callable[[], Any], owner: Model, *inputs: object) -> Any:
    path = path_for([owner], *inputs)
    with suppress(FileNotFoundError):
        return read(path)
    found = work()
    with suppress(OSError):  # a full disk need not hide a result
        write(path, found)
    return json.loads(json.dumps(found))


def write(path: Path, content: Any) -> None:
    with store.writing(path) as draft:
        draft.write_text(json.dumps(content, allow_nan=False))


def read(path: Path) -> Any:
    """The file as it is now. Only its parsing is saved."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        key = path, status.st_ino, status.st_mtime_ns, status.st_size
        with _remembering:
            entry = _parsed.get(key)
        if entry is None:
            entry = status.st_size, json.load(file)
            if status.st_size <= MOST_BYTES_REMEMBERED:
                with _remembering:
                    _parsed[key] = entry
    return entry[1]
