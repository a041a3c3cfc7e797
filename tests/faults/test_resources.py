"""A full disk, a GPU out of memory, and slide files that vanish or change under a job."""

import shutil
from pathlib import Path

import pytest
import torch

from cases import store
from jobs.mishaps import NO_DISK, NO_GPU_MEMORY
from jobs.operations import enqueue, retry
from slides.preparation import prepare_later
from tests.faults.installation import SETTINGS, ended, outcome_of, undisturbed
from tests.training.cohorts import start
from training.learning.extraction import NO_ROOM
from training.learning.memory import no_room_to_train


def test_a_job_that_runs_out_of_gpu_memory_fails_with_advice(cohort, work_off, monkeypatch):
    def train(run):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("training.running.run_experiment", train)
    job = enqueue("experiment", "Large", cohort, None)
    work_off(check=False)
    assert (ended(job).state, job.error) == ("failed", NO_GPU_MEMORY)


@pytest.mark.thorough
def test_running_out_of_gpu_memory_is_named_and_a_retry_resumes(installation, new_task):
    """Simulated, by raising torch's own error."""
    task = new_task()
    expected = undisturbed(task)
    experiment, short_of_memory = start(task, **SETTINGS), installation.control / "out-of-memory"
    short_of_memory.write_text("extraction")
    installation.worker()
    assert (ended(experiment.job).state, experiment.job.error) == ("failed", NO_ROOM)

    short_of_memory.unlink()
    installation.hold("epoch", 8)
    retry(experiment.job, None)
    installation.held()
    short_of_memory.write_text("training")
    installation.release()
    assert (ended(experiment.job).state, experiment.job.error) == ("failed", no_room_to_train("batch size"))
    assert [fold.trained for fold in experiment.folds.all()] == [True, False, False]

    short_of_memory.unlink()
    retry(experiment.job, None)
    installation.assert_unharmed(experiment, expected)


def test_a_slide_that_vanishes_or_is_replaced_is_left_out_and_taints_no_cache(installation, new_task):
    task = new_task()
    expected = undisturbed(task)
    paths = [Path(slide.path) for slide in task.cohort.slides.order_by("name")]
    contents = [path.read_bytes() for path in paths]
    installation.hold("draft", 2)
    experiment = start(task, **SETTINGS)
    installation.worker()
    installation.held()
    paths[1].write_bytes(contents[0])  # while it is being read
    paths[4].unlink()
    paths[7].write_bytes(contents[0])
    installation.release()

    assert ended(experiment.job).state == "done", experiment.job.error
    failures = dict(experiment.enrolments.exclude(failure="").values_list("case_name", "failure"))
    assert failures.keys() == {"001", "004", "007"}
    assert "has changed" in failures["001"] and "has changed" in failures["007"] and "no longer" in failures["004"]
    assert outcome_of(experiment)["features"].items() < expected["features"].items()
    assert len(list((store.cache_root() / "features").rglob("*.h5"))) == len(paths) - 3


def test_a_full_disk_stops_an_import_and_condemns_no_slide(installation, new_task):
    slides = new_task().cohort.slides
    disk = installation.small_disk(store.cache_root())
    installation.worker(["import"], through=disk.through)
    disk.fill()
    job = prepare_later(slides.all(), None)
    assert (ended(job).state, job.error) == ("failed", NO_DISK)
    assert set(slides.values_list("state", flat=True)) == {"pending"}
    disk.make_room()
    retry(job, None)
    assert ended(job).state == "done"
    assert set(slides.values_list("state", flat=True)) == {"ready"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("root", "step", "count"),
    [(store.cache_root, "draft", 5), (store.cache_root, "epoch", 8), (store.kept_root, "epoch", 8)],
    ids=["features", "checkpoints", "weights"],
)
def test_a_full_disk_is_named_and_a_retry_resumes(installation, new_task, root, step, count):
    task = new_task()
    expected = undisturbed(task)
    disk = installation.small_disk(root())
    installation.worker(through=disk.through)
    installation.hold(step, count)
    experiment = start(task, **SETTINGS)
    installation.held()
    disk.fill()
    installation.release()
    assert (ended(experiment.job).state, experiment.job.error) == ("failed", NO_DISK)

    disk.make_room()
    retry(experiment.job, None)
    ended(experiment.job)
    shutil.copytree(disk.folder, root(), dirs_exist_ok=True)
    installation.assert_unharmed(experiment, expected)
