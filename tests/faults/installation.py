"""Real processes on the test's own database and home, and what must hold however they were treated."""

import os
import shutil
import subprocess
from collections import defaultdict
from functools import partial
from pathlib import Path

import h5py
import httpx
import psutil
from django.contrib.auth.models import User
from safetensors import safe_open

from cases import store
from cases.tokens import issue_token
from jobs.models import Job, Part
from jobs.presence import live_workers
from jobs.running import claim, perform
from tests.faults.disks import SmallDisk
from tests.processes import COVERSLIP, end_family, eventually
from tests.services import reserved_port
from tests.training.cohorts import TINY, start
from training import results
from training.models import Experiment, Prediction

SETTINGS = TINY | {"folds": 3, "epochs": 6, "min_epochs": 6}
PATIENCE = 300  # seconds; only a failing test waits so long
wait_until = partial(eventually, seconds=PATIENCE, every=0.25)


class Installation:
    def __init__(self, control):
        self.control, self.processes, self._disks = control, [], []
        self._reservation, self.port = reserved_port()
        self.address = f"http://127.0.0.1:{self.port}"
        self._anonymous = httpx.Client(trust_env=False, timeout=60)
        path = [str(Path(__file__).parent / "meddling"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = {"FAULTS_CONTROL": str(control), "PYTHONPATH": os.pathsep.join(path)}
        for name in ("steps", "held", "ticks"):
            (control / name).touch()
        self.release()

    def close(self):
        for process in self.processes:
            end_family(process)
        for held in (*self._disks, self._reservation, self._anonymous):
            held.close()

    def small_disk(self, folder, **size):
        self._disks.append(SmallDisk(folder, **size))
        return self._disks[-1]

    def start(self, *arguments, through=()):
        line = [*through, *COVERSLIP, *map(str, arguments)]
        self.processes.append(subprocess.Popen(line, env=os.environ | self.environment))
        return self.processes[-1]

    def worker(self, queues=("batch",), through=()):
        known = set(live_workers())
        process = self.start("worker", *(f"--queue={name}" for name in queues), through=through)
        wait_until(lambda: set(live_workers()) - known)
        return process

    def serve(self, *options, through=()):
        process = self.start("serve", "--port", self.port, *options, through=through)
        wait_until(self.health)
        return process

    def health(self):
        try:
            return self._anonymous.get(f"{self.address}/health")
        except httpx.TransportError:
            return None

    def client(self):
        admin = User.objects.create(username=f"admin{User.objects.count()}", is_superuser=True)
        headers = {"Authorization": f"Bearer {issue_token(admin, 'test')}"}
        return httpx.Client(base_url=f"{self.address}/api", headers=headers, trust_env=False, timeout=PATIENCE)

    def hold(self, step, count):
        """Lets jobs go on until so many such steps have been taken in all. See meddling/sitecustomize.py."""
        self._order = f"{step}:{count}"
        (self.control / "next").write_text(self._order)
        (self.control / "next").replace(self.control / "hold")

    def release(self):
        self.hold("none", 0)

    def held(self, count=1):
        """Waits for so many job processes to reach the moment, and gives the last."""

        def waiting():
            lines = (line.rpartition(":") for line in (self.control / "held").read_text().splitlines())
            pids = [int(pid) for order, _, pid in lines if order == self._order]
            assert pids or not Job.objects.exclude(error="").exists(), Job.objects.values_list("error")
            return pids[count - 1 :]

        return psutil.Process(wait_until(waiting)[0])

    def steps(self):
        return (self.control / "steps").read_text().splitlines()

    def assert_no_job_ran_twice_at_once(self):
        attempts = defaultdict(list)
        for line in (self.control / "ticks").read_text().splitlines():
            job, attempt = line.split()
            attempts[job].append(int(attempt))
        assert attempts
        assert all(seen == sorted(seen) for seen in attempts.values())

    def assert_unharmed(self, experiment, expected):
        assert ended(experiment.job).state == "done", experiment.job.error
        wait_until(lambda: not Job.with_helpers.filter(state__in=Job.ACTIVE).exists())
        assert not Part.objects.exists()
        assert outcome_of(experiment) == expected
        self.assert_no_job_ran_twice_at_once()


def ended(job):
    wait_until(lambda: job.refresh_from_db() or not job.active)
    return job


def outcome_of(experiment):
    """All that it made, to the last bit. Reading the files also shows that none is half-written."""
    experiment = Experiment.objects.get(pk=experiment.pk)
    rows = experiment.enrolments.filter(failure="")
    features = {}
    for row in rows:
        with h5py.File(row.features_path) as file:
            features[row.slide_name] = file["features"][()].tobytes()
    weights = {}
    for path in experiment.kept_folder.rglob("repeat-*.safetensors"):
        with safe_open(path, "np") as file:
            names = file.keys()
            weights[path.name] = {name: file.get_tensor(name).tobytes() for name in names}
    return {
        "ratings": results.ratings_of(experiment),
        "predictions": Prediction.objects.filter(fold__experiment=experiment).count(),
        "headline": experiment.headline,
        "overlays": len(list(experiment.kept_folder.rglob("[0-9]*.h5"))),
        "features": features,
        "weights": weights,
    }


def undisturbed(task):
    """The outcome in this process, before any worker runs. It leaves no features for the next experiment."""
    experiment = start(task, **SETTINGS)
    perform(experiment.job_id, claim(experiment.job_id, "test"))
    outcome = outcome_of(experiment)
    assert outcome["ratings"] and len(outcome["weights"]) == SETTINGS["folds"]
    shutil.rmtree(store.cache_root() / "features")
    return outcome
