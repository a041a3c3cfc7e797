"""Derived and kept files. The cache holds what can be rebuilt, and is all that clean-up may touch."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

DRAFT_PREFIX = ".draft-"
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")


def fingerprint(*inputs: object) -> str:
    """A key for a file, from everything that goes into making it."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def cache_root() -> Path:
    return settings.HOME / "cache"


def kept_root() -> Path:
    return settings.HOME / "kept"


def cached(kind: str, key: str, suffix: str) -> Path:
    return Path(cached_name(kind, key, suffix))


def cached_name(kind: str, key: str, suffix: str) -> str:
    """Making a `Path` takes several times as long as looking for its file."""
    return f"{settings.HOME}/cache/{kind}/{key[:2]}/{key}{suffix}"


def disk_is_full(error: BaseException | None) -> bool:
    """By its words or its cause's, since HDF5, safetensors and libvips each wrap the system's error in their own."""
    if error is None:
        return False
    return any(words in str(error) for words in _NO_ROOM) or disk_is_full(error.__cause__ or error.__context__)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only once the file is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
