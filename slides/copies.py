"""Finds one picture in the files of two cases. Within a case it does no harm, and may be the next section."""

import numpy as np
from django.db.models import F

from cases.bulk import update_rows
from slides.imaging.likeness import alike
from slides.models import Slide


def find_copies(cohort_id: int) -> dict[int, str]:
    """The `picture_key` for each slide that lacks one: that of a look-alike, or else its own digest."""
    slides = Slide.objects.filter(cohort=cohort_id, likeness__isnull=False)
    if not slides.filter(picture_key="").exists():
        return {}
    rows = list(slides.order_by("-picture_key", "pk").values_list("pk", "case", "digest", "picture_key", "likeness"))
    likenesses = np.frombuffer(b"".join(row[-1] or b"" for row in rows), np.uint64).reshape(len(rows), -1)
    cases, keys, found = np.array([row[1] for row in rows]), [row[3] for row in rows], {}
    for place, (pk, case, digest, key, _) in enumerate(rows):
        if not key:
            earlier = np.flatnonzero(alike(likenesses[:place], likenesses[place]) & (cases[:place] != case))
            keys[place] = found[pk] = keys[earlier[0]] if len(earlier) else digest
    return found


def keep_copies(found: dict[int, str]) -> None:
    update_rows([Slide(pk=pk, picture_key=key) for pk, key in found.items()], ["picture_key"])


def pictures_of(cohort_id: int) -> dict[str, str]:
    """By digest, the key that copies share, where it is not their own digest."""
    copies = Slide.objects.filter(cohort=cohort_id).exclude(picture_key="").exclude(picture_key=F("digest"))
    return dict(copies.values_list("digest", "picture_key"))
