import os
import sqlite3
from contextlib import suppress
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from cases.access import Role
from cases.errors import Refused
from jobs import heartbeats, kinds, operations
from jobs.mishaps import patiently
from jobs.models import Job
from jobs.presence import announce, live_workers, worker_name
from jobs.running import Run, Superseded, claim, perform
from jobs.supervising import heartbeat_of, requeue_abandoned


def work(run, outcome):
    run.stage("Counting", 4, "sheep")
    run.advance(3)
    if outcome == "refuse":
        raise Refused("No sheep.")
    if outcome == "misspell":
        raise Refused("No \udce9we.")
    return {"sheep": 3 // outcome}


@pytest.fixture
def queue(cohort, monkeypatch):
    # pytest-xdist cannot pass on a captured line that is not valid Unicode.
    monkeypatch.setattr("jobs.running.logger.disabled", True)
    monkeypatch.setitem(kinds.KINDS, "count", kinds.Kind(f"{__name__}.work", kinds.Queue.BATCH, Role.RESEARCHER))
    return lambda outcome=1, user=None: operations.enqueue("count", "Count", cohort, user, outcome=outcome)


@pytest.mark.parametrize(
    ("outcome", "state", "error", "result"),
    [
        (1, "done", "", {"sheep": 3}),
        ("refuse", "failed", "No sheep.", None),
        ("misspell", "failed", "No ?we.", None),
        (0, "crashed", "ZeroDivisionError", None),
    ],
)
def test_success_refusal_and_crash_end_differently(queue, work_off, outcome, state, error, result):
    job = queue(outcome)
    work_off(check=False)
    job.refresh_from_db()
    assert (job.state, job.result, job.done, job.total) == (state, result, 3, 4)
    assert job.error.startswith(error)


def test_a_job_is_claimed_once(queue):
    job = queue()
    assert [claim(job.pk, "a"), claim(job.pk, "b")] == [1, None]


def test_a_superseded_attempt_can_write_nothing(queue, cohort):
    job = queue()
    claim(job.pk, "elsewhere:1")
    paused = Run(Job.objects.get())
    Job.objects.update(heartbeat_at=timezone.now() - timedelta(seconds=settings.WORKER_TIMEOUT + 1))
    requeue_abandoned()
    assert claim(job.pk, "b") == 2

    with pytest.raises(Superseded), paused.saving():
        cohort.sites.create(name="Late")
    paused.finish(Job.State.DONE)
    perform(job.pk, 1)
    assert Job.objects.get().state == "running"
    assert not cohort.sites.exists()


@pytest.mark.parametrize("ending", ["done", "refused", "cancelled", "taken over", "database lost"])
def test_uploads_go_unless_another_attempt_follows(queue, monkeypatch, ending):
    claim(queue().pk, "a")
    run, removed = Run(Job.objects.get()), []
    monkeypatch.setattr("jobs.running.lost_the_database", lambda error: ending == "database lost")
    with suppress(Refused, Superseded), run.using_up(lambda: removed.append(True)):
        Job.objects.update(state={"cancelled": "cancelled", "taken over": "queued"}.get(ending, "running"))
        run.stage("Reading")
        if ending != "done":
            raise Refused("No.")
    assert removed == [True] * (ending in ("done", "refused", "cancelled"))


def test_a_job_outwaits_a_long_write_to_sqlite(tmp_path, monkeypatch):
    monkeypatch.setattr("jobs.mishaps.connection", Mock(vendor="sqlite", in_atomic_block=False))
    holder, waiter = (sqlite3.connect(tmp_path / "db", timeout=0, isolation_level=None) for _ in range(2))
    holder.execute("BEGIN IMMEDIATE")

    def write():
        try:
            waiter.execute("CREATE TABLE sheep (name)")
        except sqlite3.Error as error:
            holder.rollback()
            raise OperationalError from error

    patiently(write)
    with pytest.raises(OperationalError):  # it exists now, which no waiting will change
        patiently(write)


@pytest.mark.parametrize("worker", ["elsewhere:1", worker_name()], ids=["remote", "local"])
def test_a_live_workers_job_is_left_alone(queue, worker):
    claim(queue().pk, worker)
    requeue_abandoned()
    assert Job.objects.get().state == "running"


def test_a_job_stays_while_its_heartbeat_is_recent_and_that_writes_no_row(queue):
    job = queue()
    attempt = claim(job.pk, "elsewhere:1")
    long_ago = timezone.now() - timedelta(seconds=settings.WORKER_TIMEOUT + 1)
    Job.objects.update(heartbeat_at=long_ago)
    with CaptureQueriesContext(connection) as queries:
        heartbeats.beat(heartbeat_of(job.pk, attempt))
        announce(["batch"])
        requeue_abandoned()
    assert all(query["sql"].startswith("SELECT") for query in queries)

    for path in heartbeats.folder().iterdir():
        os.utime(path, (long_ago.timestamp(),) * 2)
    requeue_abandoned()
    assert (Job.objects.get().state, live_workers()) == ("queued", [])


def test_cancel_and_retry_need_the_kinds_role_or_ownership(queue, member):
    pathologist = member("pathologist")
    with pytest.raises(PermissionDenied):
        operations.cancel(queue(), pathologist)
    own = queue(user=pathologist)
    operations.cancel(own, pathologist)
    with pytest.raises(Refused, match="is cancelled"):
        operations.cancel(own, pathologist)
    operations.retry(own, member("researcher"))
    assert own.state == "queued"


def test_pace_gives_rate_and_time_left_and_reports_a_stall():
    job = Job(state="running", done=1000, total=7000, unit="patches", rate=20.0, progress_at=timezone.now())
    assert job.pace == "1,000 of 7,000 patches · 20.0 patches/s · about 5 min left"
    job.progress_at -= timedelta(hours=2)
    assert job.pace == "No progress for 2.0 h"


def test_the_api_guards_jobs(queue, member, signed_in):
    job = queue()
    outsider, researcher = signed_in(member(None)), signed_in(member("researcher"))
    assert outsider.get(f"/api/jobs/{job.pk}/").status_code == 404
    assert outsider.post(f"/api/jobs/{job.pk}/cancel/").status_code == 404
    assert researcher.get(f"/api/jobs/{job.pk}/").json()["stage"] == "Waiting: no worker is running"
    assert researcher.post(f"/api/jobs/{job.pk}/cancel/").json()["state"] == "cancelled"
