"""What the cache holds of a patient goes when the patient's slides and scans do.

A cached file's key does not show what it was made from, so whoever makes one notes it under the source's digest. Files
that have no note are found through the rows that name them, by the receivers of `deleting`.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from django.db import transaction
from django.dispatch import Signal

from cases import store
from cases.bulk import batches
from cases.errors import Refused
from cases.models import Cohort

NOTES = "sources"  # a folder of the cache that clean-up leaves alone

deleting = Signal()  # with `cases`, a queryset, in the transaction that will delete them


class Trace(NamedTuple):
    """The cached files of one kind whose names begin with `key`."""

    digest: str
    kind: str
    key: str


def note(digest: str, kind: str, key: str) -> None:
    (folder := _notes_on(digest)).mkdir(parents=True, exist_ok=True)
    (folder / f"{kind}.{key}").touch()


def refuse_while_in_use(cohort: Cohort) -> None:
    if cohort.jobs.filter(state="running").exists():
        raise Refused("A running job of this cohort may be using its files. Let that job finish, or cancel it.")


def remove_on_commit(model: Any, traces: Iterable[Trace]) -> None:
    """With all that is noted under their digests. One that a row of `model` still has, in any cohort, is spared."""
    found = list(traces)
    doomed = {trace.digest for trace in found} - {""}

    def remove() -> None:
        gone = doomed.copy()
        for batch in batches(doomed):
            gone -= set(model.objects.filter(digest__in=batch).values_list("digest", flat=True))
        _remove([*(trace for trace in found if trace.digest in gone), *_noted(gone)])
        for digest in gone:
            shutil.rmtree(_notes_on(digest), ignore_errors=True)

    transaction.on_commit(remove)


def _notes_on(digest: str) -> Path:
    return store.cached(NOTES, digest, "")


def _noted(digests: Iterable[str]) -> list[Trace]:
    return [Trace(digest, *path.name.split(".")) for digest in digests for path in _notes_on(digest).glob("*")]


def _remove(traces: Iterable[Trace]) -> None:
    keys_in = defaultdict(set)
    for _, kind, key in traces:
        if key:
            keys_in[store.cached(kind, key, "").parent].add(key)
    for folder, keys in keys_in.items():
        with suppress(FileNotFoundError):
            for path in folder.iterdir():
                if re.split("[.-]", path.name)[0] in keys:
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
