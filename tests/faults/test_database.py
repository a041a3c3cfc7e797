"""A long write, and the database's own disk filling up, on SQLite and on PostgreSQL."""

import os
import time
from contextlib import suppress
from itertools import count

import httpx
import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, transaction

from cases.models import Cohort
from coverslip.outages import NO_DATABASE, NO_ROOM
from jobs.mishaps import NO_DISK
from jobs.presence import live_workers
from tests.faults.installation import SETTINGS, undisturbed, wait_until
from tests.services import Postgres
from tests.training.cohorts import start

pytestmark = pytest.mark.thorough
TIMEOUT = 10


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue("on_postgres") if request.param == "postgresql" else None


@pytest.fixture
def postgres():
    """One of its own, since it is moved to a small disk."""
    if not Postgres.programs:
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as service:
        yield service


def test_a_long_write_restarts_no_job(database, installation, new_task):
    task = new_task()
    expected = undisturbed(task)
    installation.environment["COVERSLIP_WORKER_TIMEOUT"] = str(TIMEOUT)
    installation.hold("epoch", 8)
    experiment = start(task, **SETTINGS)
    installation.worker()
    installation.worker(["import"])  # it would take back the first one's job
    installation.held()
    with pytest.MonkeyPatch.context() as patch, transaction.atomic():
        patch.setattr(settings, "WORKER_TIMEOUT", TIMEOUT)
        installation.release()
        for _ in range(65):  # longer than a request waits for SQLite
            Cohort.objects.update(description="Still writing")
            time.sleep(1)
        assert len(live_workers()) == 2
    installation.assert_unharmed(experiment, expected)
    assert experiment.job.attempt == 1


def test_the_databases_disk_may_fill_up(database, installation, new_task, signed_in):
    task = new_task()
    expected_ratings = undisturbed(task)["ratings"]
    experiment, client = start(task, **SETTINGS), installation.client()
    session = {settings.SESSION_COOKIE_NAME: signed_in(User.objects.get()).session.session_key}
    connection.close()
    if database:
        database.stop()
        disk = installation.small_disk(database.folder, megabytes=128)
        database.through = disk.through
        database.start()
    else:
        disk = installation.small_disk(settings.HOME, megabytes=64)
    installation.hold("epoch", 8)
    through = () if database else disk.through
    installation.start("worker", "--queue=batch", through=through)
    installation.serve("--no-worker", through=through)
    installation.held()

    disk.fill()
    installation.release()
    acknowledged = set()
    for number in count():
        answer = client.post("/cohorts/", json={"name": f"C{number}", "description": os.urandom(400).hex()})
        if answer.status_code != 201:
            break
        acknowledged.add(f"C{number}")
    assert (answer.status_code, answer.json()["detail"]) in ((507, NO_ROOM), (503, NO_DATABASE))
    if not database:  # so that an admin can clear the cache
        page = httpx.get(installation.address, cookies=session, headers={"Accept": "text/html"}, trust_env=False)
        assert page.status_code == 200
    time.sleep(5)  # for the job to meet it too

    disk.make_room()
    if database and database.process.poll() is not None:  # it stops if its log cannot grow
        database.start()

    def job_if_ended():
        with suppress(httpx.HTTPStatusError):
            job = client.get(f"/jobs/{experiment.job_id}/").raise_for_status().json()
            return None if job["active"] else job

    if (job := wait_until(job_if_ended))["state"] != "done":
        assert (job["state"], job["error"]) == ("failed", NO_DISK)
        client.post(f"/jobs/{experiment.job_id}/retry/").raise_for_status()
    assert wait_until(job_if_ended)["state"] == "done"
    assert client.post("/cohorts/", json={"name": "After"}).status_code == 201
    assert {each["name"] for each in client.get("/cohorts/?page_size=1000").json()["results"]} == {
        *acknowledged,
        *("Lung", "After"),
    }
    before, after = (client.get(f"/experiments/{pk}/ratings.csv").text for pk in (experiment.pk - 1, experiment.pk))
    assert len(after.splitlines()) == len(expected_ratings) + 1
    assert [line.split(",")[4:] for line in after.splitlines()] == [line.split(",")[4:] for line in before.splitlines()]
    installation.assert_no_job_ran_twice_at_once()
