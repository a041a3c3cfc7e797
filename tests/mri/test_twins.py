import pytest
from django.db import connection

from cases.models import Cohort
from mri.models import Scan
from mri.status import scan_status
from tests.factories import make_case


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It counts SQLite's steps")
def test_twins_are_found_with_work_that_grows_no_faster_than_the_cohort(db):
    def steps(size):
        cohort, ticks = Cohort.objects.create(name=str(size)), []
        for number in range(size):
            case, digest = make_case(cohort, f"{number:03}"), f"{number or 1:03}"
            Scan.objects.create(cohort=cohort, case=case, name="T1", kind="T1", state="ready", digest=digest)
        connection.connection.set_progress_handler(lambda: ticks.append(1), 20)
        try:
            twins = [scan["duplicate_of"] for scan in scan_status(cohort)["scans"]]
        finally:
            connection.connection.set_progress_handler(None, 0)
        assert twins == ["001", "000", *[None] * (size - 2)]
        return len(ticks)

    small = steps(40)
    assert steps(200) < 8 * small
