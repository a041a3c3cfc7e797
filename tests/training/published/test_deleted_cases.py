"""Nothing that the cache holds of a patient's images outlives their case."""

import shutil

import pytest

from cases import deletion, store, traces
from cases.errors import Refused
from cases.models import Cohort
from jobs.operations import enqueue
from jobs.running import claim
from mri.baseline import baseline_scans
from mri.corrections import correct, delete_scan
from mri.preprocessing import prepared
from slides.imaging.reader import Box
from tests.factories import make_slide
from tests.training import cohorts, scan_cohorts
from training import files, opinions
from training.heatmaps import request_heatmap
from training.published.models import SeenSlide
from training.published.publishing import publish
from training.radiomics import computing


def cached(*spared):
    paths = (path.relative_to(store.cache_root()) for path in store.cache_root().rglob("*") if path.is_file())
    return {path for path in paths if path.parts[0] not in ("evaluations", *spared)}


@pytest.fixture
def delete(member, django_capture_on_commit_callbacks):
    admin = member("admin")

    def run(row, operation=deletion.delete):
        with django_capture_on_commit_callbacks(execute=True):
            operation(row, admin)

    return run


def test_features_masks_and_heatmaps_go_unless_another_cohort_has_the_slide(
    experiment, cohort, folder, work_off, delete, member
):
    row = experiment.enrolments.get(case_name="001")
    request_heatmap(basis := opinions.basis_of(row), row.slide, Box(370, 120, 10, 10), member("researcher"))
    work_off()
    shared = make_slide(Cohort.objects.create(name="Other"), folder, "copy", pixels=cohorts.picture("000", False))
    assert shared.digest == cohort.slides.get(name="000.DX1").digest and basis.folder.exists()

    shutil.rmtree(store.cached(traces.NOTES, row.digest, ""))  # as in a cache that was filled without notes
    before = cached(traces.NOTES)
    delete(row.case)
    assert sorted(path.parts[0] for path in before - cached()) == ["features", "heatmaps", "tissue"]

    cohort.experiments.all().delete()  # so that only the notes know whose the other features are
    delete(cohort)
    assert sorted(path.parts[0] for path in cached(traces.NOTES)) == ["features", "tissue"]
    delete(shared.case)
    assert not cached()


def test_an_experiment_can_be_published_after_a_case_that_it_never_tested_is_deleted(experiment, delete):
    row = experiment.enrolments.get(case_name="001")
    files.scores_path(experiment, row).unlink()  # as for a training case of a hold-out design
    delete(row.case)
    seen = SeenSlide.objects.filter(model=publish(experiment, "Dots", "Synthetic dots.", None))
    assert seen.get(digest=row.digest).learnt_by
    assert list(seen.filter(case_name="001").values_list("bag", flat=True)) == [None]
    assert sorted(seen.exclude(bag=None).values_list("bag", flat=True)) == list(range(17))


def test_brains_and_radiomics_go_with_their_scan_or_case(cohort, delete, monkeypatch):
    monkeypatch.setattr("mri.imaging.radiomics.radiomics_of", lambda *_: {"volume": 1.0})
    scan_cohorts.scan_task(cohort, range(2), kinds=("T1Gd", "T2"), masked=True)
    made = []
    for scans in baseline_scans(cohort).values():
        prepared(None, scans, 24).volume("T2")
        computing.compute(None, scans, "T2", computing.cache_key(scans, "T2"))
        made.append(cached(traces.NOTES) - set().union(*made))
    assert {path.parts[0] for path in made[0]} == {"scans", "scan-cubes", "radiomics"}

    first, second = cohort.cases.order_by("pk")
    correct(first.scans.get(kind="T2"), None, kind="FLAIR")  # No row leads to its files any more.
    delete(first.scans.get(kind="FLAIR"), delete_scan)
    assert cached(traces.NOTES) == made[1]
    delete(second)
    assert not cached(traces.NOTES)


def test_a_case_stays_while_a_job_may_be_reading_it(cohort, folder, delete):
    case = make_slide(cohort, folder, "one").case
    claim(enqueue("experiment", "Train", cohort, None).pk, "test")
    with pytest.raises(Refused, match="running job"):
        delete(case)
    assert cohort.cases.exists() and cached()
