"""Deleting rows together with their files, and saying beforehand what will go.

A model whose rows own files gives them a `kept_folder` property: a folder under `store.kept_root()`, or None.
The folder is removed once the row's deletion has been committed, however the row came to be deleted.
"""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import Model, ProtectedError, RestrictedError
from django.db.models.deletion import Collector
from django.db.models.signals import post_delete
from django.utils import timezone

from cases import audit, store, traces
from cases.access import Visitor, blinded_cases
from cases.errors import Refused
from cases.models import Blind, Case, Cohort, Site, Task
from cases.storage import measure

# Twice a worker's heartbeat, at which it stops a cancelled job's process.
SECONDS_FOR_JOBS_TO_STOP = 2.0

Deletable = Cohort | Site | Case | Task


@dataclass(frozen=True)
class Loss:
    rows: list[tuple[int, str]]  # such as (3, "slides"), the most numerous first
    kept_bytes: int


def loss_from(row: Deletable, user: Visitor) -> Loss:
    _refuse_blinded(row, user)
    collector = Collector(using=DEFAULT_DB_ALIAS)
    with _refusing_protected(row):
        collector.collect([row])
    counts = Counter({model: len(rows) for model, rows in collector.data.items()})
    # Two relations may lead to the same rows.
    for model in {rows.model for rows in collector.fast_deletes}:
        selections = (rows for rows in collector.fast_deletes if rows.model is model)
        counts[model] = len({pk for rows in selections for pk in rows.values_list("pk", flat=True)})
    folders = {_kept_folder(each) for rows in collector.data.values() for each in rows}
    return Loss(
        rows=[
            (count, str(model._meta.verbose_name if count == 1 else model._meta.verbose_name_plural))
            for model, count in counts.most_common()
            if count and model not in (type(row), Blind) and not model._meta.auto_created
        ],
        kept_bytes=sum(measure(folder).bytes for folder in folders if folder and folders.isdisjoint(folder.parents)),
    )


def delete(row: Deletable, user: Visitor) -> None:
    """Source slides are never touched: only files inside the store are removed."""
    loss_from(row, user)
    if isinstance(row, Cohort):
        _stop_jobs(row)
    with transaction.atomic(), _refusing_protected(row):
        audit.record(user, "deleted", f"{row._meta.verbose_name} {row}", _cohort_of(row))
        if isinstance(row, Case):
            traces.refuse_while_in_use(row.cohort)
            traces.deleting.send(Case, cases=Case.objects.filter(pk=row.pk))
        elif isinstance(row, Cohort):
            traces.deleting.send(Case, cases=row.cases.all())
            # They name cases, and say nothing of their cohort. Other cohorts' are soon worked out again.
            transaction.on_commit(partial(shutil.rmtree, store.cache_root() / "evaluations", ignore_errors=True))
        row.delete()


def remove_files_with_rows() -> None:
    # Model by model, since a listener makes Django load every row that it deletes.
    for model in apps.get_models():
        if hasattr(model, "kept_folder") or hasattr(model, "log_path"):
            post_delete.connect(_remove_files_on_commit, sender=model)


def _remove_files_on_commit(instance: Model, **_: Any) -> None:
    if folder := _kept_folder(instance):
        transaction.on_commit(partial(shutil.rmtree, folder, ignore_errors=True))
    if log := getattr(instance, "log_path", None):
        transaction.on_commit(partial(log.unlink, missing_ok=True))


def _kept_folder(row: Model) -> Path | None:
    folder = getattr(row, "kept_folder", None)
    return folder if folder and store.kept_root().resolve() in folder.resolve().parents else None


def _cohort_of(row: Deletable) -> Cohort:
    return row if isinstance(row, Cohort) else row.cohort


def _refuse_blinded(row: Deletable, user: Visitor) -> None:
    if isinstance(row, Cohort | Task) and blinded_cases(user).filter(cohort=_cohort_of(row)).exists():
        raise Refused("This would delete what a reader study hides from you. Finish your reading first.")


@contextmanager
def _refusing_protected(row: Deletable) -> Iterator[None]:
    try:
        yield
    except (ProtectedError, RestrictedError) as error:
        holders = sorted({str(holder._meta.verbose_name_plural) for holder in error.args[1]})
        raise Refused(f"{row} cannot be deleted while {' and '.join(holders)} refer to it.") from error


def _stop_jobs(cohort: Cohort) -> None:
    """Otherwise a job could write to a folder that has just been removed."""
    cancel = {"state": "cancelled", "finished_at": timezone.now()}
    cohort.jobs.filter(state="queued").update(**cancel)
    if cohort.jobs.filter(state="running").update(**cancel):
        time.sleep(SECONDS_FOR_JOBS_TO_STOP)
