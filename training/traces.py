"""What experiments, encoders and heatmaps hold of the images of cases that are being deleted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from cases import store
from cases.bulk import batches
from cases.models import Case
from cases.traces import Trace, remove_on_commit
from jobs.models import Job
from mri.models import Scan
from mri.traces import traces_of_visit
from slides.models import Slide
from training.encoders.models import FeatureFile
from training.models import Enrolment
from training.scan_maps import map_path

SLIDE_DELETED = "Its slide was deleted."


def forget_inputs(cases: QuerySet[Case], **_: Any) -> None:
    rows = Enrolment.objects.filter(case__in=cases).exclude(features_key="")
    slides = Slide.objects.filter(case__in=cases)
    jobs = Job.objects.filter(cohort__in=cases.values("cohort"))
    digest_of = dict(slides.values_list("pk", "digest"))
    read = set(rows.filter(slide__isnull=False).values_list("digest", "features_key"))
    traces = [Trace(digest, kind, key) for digest, key in read for kind in ("features", "layouts")]
    remove_on_commit(Slide, [*traces, *_made_by_jobs(jobs, digest_of)])
    remove_on_commit(Scan, _of_scans(rows.filter(slide=None)))
    _drop_imported_features(slides, cases)
    previews = jobs.filter(kind="view-preview")  # Their results are pictures of patches.
    jobs.filter(pk__in=[job.pk for job in previews if digest_of.keys() & job.params.get("slides", ())]).delete()


def _made_by_jobs(jobs: QuerySet[Job], digest_of: dict[int, str]) -> Iterator[Trace]:
    for basis in jobs.filter(params__has_key="basis").values_list("params__basis", flat=True):
        if basis["slide"] in digest_of:
            yield Trace(basis["digest"], "heatmaps", store.fingerprint(basis))
    for result in jobs.filter(kind="feature-export", state=Job.State.DONE).values_list("result", flat=True):
        rows = result["rows"] if result else ()
        yield from (Trace(row["digest"], "features", row["key"]) for row in rows if row["slide"] in digest_of)


def _of_scans(rows: QuerySet[Enrolment]) -> Iterator[Trace]:
    for row in rows.select_related("experiment"):
        yield from (Trace(row.digest, "radiomics", key) for key in row.inputs.get("computed", {}).values())
        if scans := row.inputs.get("scans"):
            yield from traces_of_visit(row.features_key, scans.values())
            transaction.on_commit(partial(map_path(row.experiment, row).unlink, missing_ok=True))


def _drop_imported_features(slides: QuerySet[Slide], cases: QuerySet[Case]) -> None:
    cohorts = cases.values("cohort")
    staying = Slide.objects.filter(cohort__in=cohorts).exclude(case__in=cases)
    imported = FeatureFile.objects.filter(encoder__cohort__in=cohorts, reason="", digest__in=slides.values("digest"))
    files = list(imported.exclude(digest__in=staying.values("digest")).select_related("encoder"))
    for file in files:
        transaction.on_commit(partial(file.encoder.features_path(file.digest).unlink, missing_ok=True))
    for batch in batches(file.pk for file in files):
        FeatureFile.objects.filter(pk__in=batch).update(reason=SLIDE_DELETED, patches=None)
