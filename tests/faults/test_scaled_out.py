"""PostgreSQL, Redis, two web processes and two workers."""

import json
import re
import signal
import time

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection
from redis import Redis
from websockets.sync.client import connect

from jobs.models import Job
from jobs.presence import live_workers
from jobs.running import SECONDS_BETWEEN_WRITES
from slides.preparation import prepare_later
from tests.faults.installation import PATIENCE, SETTINGS, ended, undisturbed
from tests.processes import eventually, has_ended
from tests.training.cohorts import start
from training.models import Experiment


def test_two_workers_share_an_experiment_and_change_no_prediction(scaled_out, installation, new_task, redis, signed_in):
    task = new_task()
    expected = undisturbed(task)
    for _ in range(2):
        installation.start("worker", "--queue=batch")
    installation.serve("--no-worker", "--processes=2")
    eventually(lambda: len(live_workers()) == 2, PATIENCE)
    assert installation.health().json() == {"database": True, "storage": True, "worker": True, "redis": True}

    # The work is so small that the first worker must wait, or it would be done before the second had started.
    installation.hold("draft", 1)
    client = installation.client()
    launched = client.post("/experiments/", json={"task": task.pk, "method": "clam", "settings": SETTINGS})
    experiment = Experiment.objects.get(pk=launched.raise_for_status().json()["id"])
    session = signed_in(User.objects.get()).cookies[settings.SESSION_COOKIE_NAME].value
    with connect(
        f"ws://127.0.0.1:{installation.port}/ws/jobs/{experiment.job_id}/",
        origin=installation.address,
        additional_headers={"Cookie": f"{settings.SESSION_COOKIE_NAME}={session}"},
        proxy=None,
        max_queue=None,
    ) as socket:
        installation.held(2)
        with Redis.from_url(redis.url) as listener:
            assert listener.pubsub_channels(f"*job-{experiment.job_id}")
        installation.hold("epoch", 1)
        installation.held(2)
        installation.release()
        told = [json.loads(message) for message in socket]

    installation.assert_unharmed(experiment, expected)
    assert "Reading slides on up to 2 workers" in [each["stage"] for each in told]
    assert told[-1]["state"] == "done"
    log = experiment.job.log_path.read_text()
    for work in (r"Read \d+ of the slides", r"Trained fold \d of 3"):
        assert set(re.findall(rf"{work} on (\S+)", log)) == set(live_workers())
    assert installation.steps().count("epoch") == SETTINGS["folds"] * SETTINGS["epochs"]
    assert installation.steps().count("draft") == task.cohort.slides.count()
    assert len(client.get("/jobs/").json()["results"]) == 2  # the two experiments, and no helper


@pytest.mark.thorough
@pytest.mark.parametrize(("step", "count"), [("epoch", 8), ("before commit", 6)])
def test_postgresql_and_redis_may_restart_in_mid_job(scaled_out, installation, new_task, postgres, redis, step, count):
    task = new_task()
    expected = undisturbed(task)
    installation.hold(step, count)
    experiment = start(task, **SETTINGS)
    installation.worker(["batch", "import"])
    installation.held()

    redis.stop()
    postgres.stop()
    try:
        time.sleep(SECONDS_BETWEEN_WRITES)  # so that after an epoch it is a progress report that meets the outage
        installation.release()
        time.sleep(2)  # for every process to notice
    finally:
        postgres.start()
        connection.close()
    if step == "epoch":  # it goes on without Redis
        ended(experiment.job)
    waiting = prepare_later(task.cohort.slides.all()[:1], None)
    redis.start()

    installation.assert_unharmed(experiment, expected)
    assert (experiment.job.attempt, experiment.job.deaths) == (1 if step == "epoch" else 2, 0)
    assert ended(waiting).state == "done"


@pytest.mark.thorough
@pytest.mark.parametrize("with_its_job", [False, True], ids=["worker", "machine"])
def test_a_worker_paused_past_its_heartbeat_gives_its_job_up(scaled_out, installation, new_task, with_its_job):
    task = new_task()
    expected = undisturbed(task)
    installation.environment["COVERSLIP_WORKER_TIMEOUT"] = "12"
    installation.hold("epoch", 8)
    experiment = start(task, **SETTINGS)
    worker = installation.worker()
    job_process = installation.held()

    worker.send_signal(signal.SIGSTOP)
    if with_its_job:
        job_process.suspend()
    installation.start("worker", "--queue=batch")
    eventually(lambda: Job.objects.get(pk=experiment.job_id).attempt == 2, PATIENCE)
    assert has_ended(job_process) != with_its_job
    installation.release()
    if with_its_job:  # it wakes up believing that the job is its own
        job_process.resume()
    worker.send_signal(signal.SIGCONT)

    installation.assert_unharmed(experiment, expected)
    assert (experiment.job.attempt, experiment.job.deaths) == (2, 0)
    assert has_ended(job_process)
    assert worker.poll() is None
