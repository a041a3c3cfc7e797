"""Signs of life, as empty files in the home, so that none waits for a long write to the database.

A file's time is set from the database's clock, so machines' clocks need not agree.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from django.conf import settings
from django.db import connection


def folder() -> Path:
    return settings.HOME / "heartbeats"


def beat(name: str) -> None:
    now = _now()
    folder().mkdir(exist_ok=True)
    with _path(name).open("a") as file:
        os.utime(file.fileno(), (now, now))


def forget(name: str) -> None:
    with suppress(OSError):
        _path(name).unlink()


def recent() -> set[str]:
    return {name for name, age in _ages().items() if age <= settings.WORKER_TIMEOUT}


def forget_silent() -> None:
    for name, age in _ages().items():
        if age > 2 * settings.WORKER_TIMEOUT:
            forget(name)


def _ages() -> dict[str, float]:
    now, ages = _now(), {}
    for path in folder().glob("[!.]*"):
        with suppress(OSError), path.open() as file:  # NFS refreshes a file's time only when it is opened
            ages[unquote(path.name)] = now - os.fstat(file.fileno()).st_mtime
    return ages


def _path(name: str) -> Path:
    return folder() / quote(name, safe=" ")


def _now() -> float:
    if connection.vendor == "sqlite":
        return time.time()
    with connection.cursor() as cursor:
        cursor.execute("SELECT EXTRACT(EPOCH FROM clock_timestamp())")
        return float(cursor.fetchone()[0])
