"""kill -9 of the worker, a job's process and the web server, at seeded moments of an experiment."""

import itertools
import random
import threading
import time
from contextlib import suppress

import httpx
import pytest

from cases.models import LabelChange, Task
from tests.faults.installation import PATIENCE, SETTINGS, undisturbed
from tests.processes import eventually, has_ended
from training.models import Experiment

STEPS = 115  # a few less than the experiment takes
VICTIMS = ["job", "worker", "web", "job", "worker"]  # a third death would end the job, to be retried by its owner


class Labeller:
    """Sets one label after another through the API, and remembers those that the server acknowledged."""

    def __init__(self, client, cohort):
        self.client, self.case, self.acknowledged = client, cohort.cases.first(), set()
        self.task = Task.objects.create(cohort=cohort, name="grade", classes=[f"G{n}" for n in range(400)])
        self.values = itertools.cycle(self.task.classes)

    def label(self):
        value = next(self.values)
        self.client.post(
            f"/cases/{self.case.pk}/labels/", json={"task": self.task.pk, "value": value}
        ).raise_for_status()
        self.acknowledged.add(value)

    def until_the_server_dies(self):
        with suppress(httpx.TransportError):
            while True:
                self.label()

    def lost(self):
        return self.acknowledged - set(LabelChange.objects.filter(task=self.task).values_list("value", flat=True))


def kill_at_seeded_moments(installation, task, seed, victims, *, workers, web_options):
    rng, expected = random.Random(seed), undisturbed(task)
    moments = sorted(rng.sample(range(1, STEPS), len(victims)))
    web, client = installation.serve(*web_options), installation.client()
    own_workers = {installation.worker().pid for _ in range(workers)}
    labeller = Labeller(client, task.cohort)
    labeller.label()

    installation.hold("*", moments[0])
    launched = client.post("/experiments/", json={"task": task.pk, "method": "clam", "settings": SETTINGS})
    experiment = Experiment.objects.get(pk=launched.raise_for_status().json()["id"])
    for victim, following in zip(rng.sample(victims, len(victims)), [*moments[1:], None], strict=True):
        job_process = installation.held()
        print(f"Killing the {victim} at step {len(installation.steps())}: {installation.steps()[-1]}")
        worker = job_process.parent()
        if victim == "web":
            labelling = threading.Thread(target=labeller.until_the_server_dies)
            labelling.start()
            time.sleep(rng.uniform(0.2, 0.6))
            web.kill()
            labelling.join()
        else:
            (worker if victim == "worker" else job_process).kill()
        if victim != "web" or not workers:  # a worker that `serve` started ends with it
            eventually(lambda process=job_process: has_ended(process), PATIENCE)
        installation.hold("*", following) if following else installation.release()
        if victim == "web":
            web = installation.serve(*web_options)
        elif victim == "worker" and worker.pid in own_workers:
            own_workers.add(installation.start("worker", "--queue=batch").pid)

    installation.assert_unharmed(experiment, expected)
    labeller.label()
    assert not labeller.lost()


def test_one_kill_of_each_kind_loses_nothing(installation, new_task):
    kill_at_seeded_moments(installation, new_task(), 0, VICTIMS[:3], workers=1, web_options=["--no-worker"])


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(1, 8))
def test_five_kills_on_one_machine_lose_nothing(installation, new_task, seed):
    apart = seed > 2  # otherwise `serve` keeps a worker running itself
    kill_at_seeded_moments(installation, new_task(), seed, VICTIMS, workers=apart, web_options=["--no-worker"] * apart)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(8, 11))
def test_five_kills_scaled_out_lose_nothing(scaled_out, installation, new_task, seed):
    options = ["--no-worker", "--processes=2"]
    kill_at_seeded_moments(installation, new_task(), seed, VICTIMS, workers=2, web_options=options)
