"""Experiments through the real queue, with real processes to kill."""

from contextlib import suppress

import psutil
import pytest

from jobs.models import Job
from jobs.operations import cancel, retry
from jobs.running import claim
from slides.preparation import prepare_later
from tests.processes import coverslip, eventually, has_ended, running
from tests.training.cohorts import TINY, fill, start
from tests.training.test_experiment_job import feature_files
from training import files, results
from training.models import Experiment

LONG = {"folds": 3, "epochs": 100, "min_epochs": 100}


def job_processes(worker):
    found = []
    for child in psutil.Process(worker.pid).children():
        with suppress(psutil.NoSuchProcess):
            if (arguments := child.cmdline()) and arguments[-1] == "jobs.child":
                found.append(child)
    return found


@pytest.mark.django_db(transaction=True)
@pytest.mark.thorough
def test_kill_and_cancel_lose_no_finished_slide_or_fold(cohort, folder, work_off):
    task = fill(cohort, folder)
    experiment = start(task, **LONG)

    with running("worker") as worker:
        eventually(lambda: len([path for path in feature_files() if not path.name.startswith(".")]) >= 3, 120)
        children = psutil.Process(worker.pid).children()
        worker.kill()
    eventually(lambda: all(map(has_ended, children)))
    extracted = {path: time for path, time in feature_files().items() if not path.name.startswith(".")}
    assert Job.objects.get().state == "running"

    with running("worker") as worker:
        first_fold = eventually(lambda: experiment.folds.filter(history__isnull=False).first(), 120)
        (child,) = job_processes(worker)
        cancel(experiment.job, None)
        eventually(lambda: has_ended(child))
        experiment.refresh_from_db()
        assert (experiment.job.state, experiment.finished) == ("cancelled", False)
        weights = files.weights_path(experiment, first_fold)
        trained_at = weights.stat().st_mtime_ns

        retry(experiment.job, None)
        eventually(lambda: Job.objects.get().attempt == 3)
        eventually(lambda: job_processes(worker))[0].kill()
        eventually(lambda: not Job.objects.get().active, 180)

    job = Job.objects.get()
    assert (job.state, job.attempt, job.deaths) == ("done", 4, 1)
    assert extracted.items() <= feature_files().items()
    assert weights.stat().st_mtime_ns == trained_at

    undisturbed = start(task, **LONG)
    work_off()
    assert Experiment.objects.count() == 2
    assert results.ratings_of(experiment) == results.ratings_of(undisturbed)


@pytest.mark.django_db(transaction=True)
def test_run_finishes_the_job_of_a_killed_import(cohort, folder, tmp_path):
    fill(cohort, folder, cases=4)
    claim(prepare_later(cohort.slides.all(), None).pk, "gone:1")
    Job.objects.update(heartbeat_at=None)
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    done = coverslip("run", cohort, "--task", "diagnosis", "--method", "clam", *settings, "--out", tmp_path)
    assert "on 4 held-out cases" in done.stdout
