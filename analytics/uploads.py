"""Keeps and evaluates the ratings that users upload."""

from hashlib import sha256
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.db.models import QuerySet

from analytics.evaluating import PATIENCE_SECONDS, DeferredPanel, Panel
from analytics.models import RatingsFile
from analytics.ratings_files import read_ratings
from cases import audit
from cases.access import Visitor
from cases.tables import MAX_BYTES


def uploads_of(user: Visitor) -> QuerySet[RatingsFile]:
    return RatingsFile.objects.filter(owner=user.pk).defer("content")


def content_of(file: UploadedFile) -> bytes:
    """No more than it takes to refuse a file that is too large."""
    return file.read(MAX_BYTES + 1)


def keep(user: Any, file: UploadedFile, positive: str, order: str) -> RatingsFile:
    """Nothing is kept of a file that is refused at once."""
    name, content = file.name or "ratings", content_of(file)
    panel = Panel(*read_ratings(content, name, positive, order))
    DeferredPanel(_key(content, name, positive, order), panel.gather).ready(PATIENCE_SECONDS)
    sizes = {"cases": len({r.case_id for r in panel.ratings}), "raters": len({r.rater for r in panel.ratings})}
    audit.record(user, "uploaded", f"ratings {name}", None)
    return RatingsFile.objects.create(owner=user, name=name, content=content, positive=positive, order=order, **sizes)


def panel_of(upload: RatingsFile) -> DeferredPanel:
    given = bytes(upload.content), upload.name, upload.positive, upload.order
    return DeferredPanel(_key(*given), lambda: Panel(*read_ratings(*given)))


def _key(content: bytes, *choices: str) -> list[str]:
    return [sha256(content).hexdigest(), *choices]


def delete(user: Visitor, upload: RatingsFile) -> None:
    panel_of(upload).cache_path.unlink(missing_ok=True)
    audit.record(user, "deleted", f"ratings {upload.name}", None)
    upload.delete()
