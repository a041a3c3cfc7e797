"""Asks for a bundle to be imported. What can be checked without torch is refused here, before there is a job."""

import uuid
from collections.abc import Iterable
from pathlib import Path

from django.core.exceptions import PermissionDenied
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction

from cases import store
from cases.access import Role, Visitor
from cases.errors import Refused
from cases.models import Cohort
from jobs.models import Job
from jobs.operations import enqueue
from slides.uploads.models import Upload
from slides.uploads.transfer import received, uploads_of
from training.encoders.requests import path_in_roots
from training.published.bundles_archive import SUFFIX, open_bundle
from training.published.models import PublishedModel

KIND = "bundle-import"
NAME_LENGTH = 100


def import_given(
    cohort: Cohort,
    user: Visitor,
    file: UploadedFile | None = None,
    upload: uuid.UUID | None = None,
    path: str = "",
    name: str = "",
) -> Job | PublishedModel:
    """For pages and the API: a file in the request, one that was sent in pieces, or one inside the import folders."""
    if sum(map(bool, (file, upload, path.strip()))) != 1:
        raise Refused("Give either a file or a path." if may_give_path(cohort, user) else "Choose a file.")
    if file:
        return _import_file(cohort, user, file.chunks(), name)
    if upload:
        return _import_upload(cohort, user, upload, name)
    if not may_give_path(cohort, user):
        raise PermissionDenied("Importing from the server's folders needs the admin role in the cohort.")
    return import_bundle(cohort, user, path_in_roots(path).resolve(), name)


def may_give_path(cohort: Cohort, user: Visitor) -> bool:
    return cohort.role_of(user) == Role.ADMIN


def import_bundle(
    cohort: Cohort, user: Visitor | None, path: Path, name: str = "", upload: str | None = None
) -> Job | PublishedModel:
    """The job whose result will be {"model": id}, or the model if the cohort has this bundle already."""
    if path.is_dir():
        raise Refused("That is a folder. Give the bundle's file.", "path")
    with open_bundle(path) as bundle, transaction.atomic():
        if model := imported_before(cohort, bundle.digest):
            return model
        if job := cohort.jobs.filter(kind=KIND, params__digest=bundle.digest, state__in=Job.ACTIVE).first():
            return job
        name = " ".join((name.strip() or bundle.manifest.name).split())
        refuse_name(cohort, name)
        params = {"path": str(path), "digest": bundle.digest, "name": name, "upload": upload}
        return enqueue(KIND, f"Import the model {name}", cohort, user, **params)


def imported_before(cohort: Cohort, digest: str) -> PublishedModel | None:
    return cohort.published_models.filter(record__imported__bundle=digest).first()


def refuse_name(cohort: Cohort, name: str) -> None:
    if name.isdecimal() or len(name) > NAME_LENGTH:
        raise Refused(f"Give it a name of up to {NAME_LENGTH} characters that is not just a number.", "name")
    current = cohort.published_models.filter(withdrawn_at=None).values_list("name", flat=True)
    if name.casefold() in map(str.casefold, current):
        raise Refused(f"A published model is already called {name}. Give this one another name.", "name")


def workspace() -> Path:
    """In the cache, so that clean-up reaches whatever a killed job leaves."""
    return store.cache_root() / "bundles"


def use_up(path: Path, upload: str | None) -> None:
    """Removes a bundle that was sent to the server, and leaves one that was there already."""
    if path.parent == workspace():
        path.unlink(missing_ok=True)
    if upload:
        Upload.objects.filter(pk=upload).delete()


def _import_upload(cohort: Cohort, user: Visitor, upload_id: uuid.UUID, name: str) -> Job | PublishedModel:
    """The job reads the upload where it lies. A refused name keeps it, since sending it again takes long."""
    upload = uploads_of(user).filter(cohort=cohort, pk=upload_id).first()
    if not upload or received(upload) < upload.size:
        raise Refused("The upload is not complete, or has expired. Choose the file again.")
    try:
        outcome = import_bundle(cohort, user, upload.data, name, str(upload.pk))
    except Refused as refusal:
        if refusal.field != "name":
            upload.delete()
        raise
    if not (isinstance(outcome, Job) and outcome.params["path"] == str(upload.data)):
        upload.delete()
    return outcome


def _import_file(cohort: Cohort, user: Visitor, chunks: Iterable[bytes], name: str) -> Job | PublishedModel:
    path, outcome = workspace() / f"{uuid.uuid4().hex}{SUFFIX}", None
    try:
        with store.writing(path) as draft, draft.open("wb") as file:
            file.writelines(chunks)
        outcome = import_bundle(cohort, user, path, name)
        return outcome
    finally:
        if not (isinstance(outcome, Job) and outcome.params["path"] == str(path)):
            path.unlink(missing_ok=True)
