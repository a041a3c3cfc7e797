"""Runs a claimed job in a subprocess, keeps its heartbeat, and takes back jobs whose worker has gone."""

import json
import logging
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import Error, connection
from django.db.models import F, Q
from django.db.models.functions import Now

from jobs import heartbeats
from jobs.child import INTERRUPTED
from jobs.mishaps import RETRY_SECONDS, patiently
from jobs.models import Job
from jobs.nudges import nudge
from jobs.presence import has_exited, live_workers, worker_name
from jobs.running import claim, owned

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
MOST_DEATHS = 3
MOST_ATTEMPTS = 100  # beyond this an interruption counts as a death, since the job itself may be its cause


def a_worker_is_running(queue: str | None = None) -> bool:
    return bool(live_workers(queue))


def heartbeat_of(job_id: int, attempt: int) -> str:
    return f"job {job_id} attempt {attempt}"


def requeue_abandoned() -> None:
    """Reads before it writes, since a write would wait for any open transaction."""
    running = Job.with_helpers.filter(state=Job.State.RUNNING)
    claimed_long_ago = Q(heartbeat_at__lt=Now() - timedelta(seconds=settings.WORKER_TIMEOUT))
    if attempts := running.annotate(old=claimed_long_ago).values_list("pk", "attempt", "worker", "old"):
        beating = heartbeats.recent()
        for job_id, attempt, worker, old in attempts:
            given_up = old is None
            if given_up or has_exited(worker) or (old and heartbeat_of(job_id, attempt) not in beating):
                owned(job_id, attempt).update(state=Job.State.QUEUED)
    helpers = Job.with_helpers.filter(state__in=Job.ACTIVE, leader__isnull=False)
    if (leaderless := helpers.exclude(leader__state=Job.State.RUNNING)).exists():
        leaderless.update(state=Job.State.CANCELLED, finished_at=Now())


def record_death(job_id: int, attempt: int, exit_code: int | None) -> None:
    """Does nothing to a job that has ended."""
    if not (job := owned(job_id, attempt)).exists():  # a read, so the lane is free at once
        nudge(job_id)
        return
    if exit_code == INTERRUPTED and attempt < MOST_ATTEMPTS:
        job.update(state=Job.State.QUEUED)
    job.filter(deaths__lt=MOST_DEATHS - 1).update(state=Job.State.QUEUED, deaths=F("deaths") + 1)
    job.update(
        state=Job.State.CRASHED,
        finished_at=Now(),
        error=f"The job's process died {MOST_DEATHS} times (exit code {exit_code}). "
        "The machine may be out of memory; see the job's log.",
    )
    nudge(job_id)


class JobProcess:
    """A fresh interpreter, so that torch may start CUDA and loader processes, and a crash costs one job."""

    def __init__(self, *, warm: bool = False) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "jobs.child", *(["--warm"] if warm else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, "DJANGO_SETTINGS_MODULE": "coverslip.settings", "COVERSLIP_HOME": str(settings.HOME)},
            cwd=settings.HOME,  # the folder that the worker was started in may be gone by now
            start_new_session=True,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        with self._process:
            self._process.kill()

    def run(self, job_id: int) -> None:
        """Claim the job and see it to its end. Does nothing if someone else has it."""
        if attempt := patiently(lambda: claim(job_id, worker_name())):
            self.see_through(job_id, attempt)

    def see_through(self, job_id: int, attempt: int) -> None:
        finished = False
        try:
            finished = self._await_reply(job_id, attempt)
        finally:
            if not finished:
                self.stop()
            # Still running means that the process died, or could not record how the job ended.
            while not self._recorded_death(job_id, attempt):
                time.sleep(RETRY_SECONDS)
            heartbeats.forget(heartbeat_of(job_id, attempt))

    def _recorded_death(self, job_id: int, attempt: int) -> bool:
        try:
            record_death(job_id, attempt, self._process.returncode)
        except Error as error:
            _note_outage(error)
            return False
        return True

    def _await_reply(self, job_id: int, attempt: int) -> bool:
        replies = self._process.stdout
        assert replies
        leader = patiently(Job.with_helpers.filter(pk=job_id).values_list("leader", flat=True).first)
        self._tell(json.dumps([job_id, attempt, str(Job(pk=leader or job_id).log_path)]))
        while not select.select([replies], [], [], HEARTBEAT_SECONDS)[0]:
            try:
                if not owned(job_id, attempt).exists():
                    # The job may have just ended by itself: give its reply a moment.
                    return bool(select.select([replies], [], [], 0.2)[0] and replies.read(1))
                heartbeats.beat(heartbeat_of(job_id, attempt))
                self._tell("")  # renews its lease
            except (Error, OSError) as error:
                _note_outage(error)
        return bool(replies.read(1))

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())


def _note_outage(error: Exception) -> None:
    logger.warning("The worker cannot use the database or the home folder, and will try again: %s", error)
    connection.close()


def run_in_fresh_process(job_id: int) -> None:
    try:
        if attempt := patiently(lambda: claim(job_id, worker_name())):
            process = JobProcess()
            try:
                process.see_through(job_id, attempt)
            finally:
                process.stop()
    finally:
        connection.close()
