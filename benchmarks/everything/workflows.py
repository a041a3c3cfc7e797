"""The features that need real files, one after another on a small drawn cohort, with a real server and worker."""

import csv
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from benchmarks.everything.features import WORKFLOWS
from benchmarks.everything.installation import Installation, furnish_all, running
from benchmarks.everything.markdown import duration, print_table

CASES = 12


def _draw(folder: Path) -> None:
    from coverslip.demo import brains, pictures
    from mri.imaging.reading import write_volume
    from slides.imaging.writing import write_pyramid

    rng, lesions = np.random.default_rng(0), list(pictures.LESIONS.items())
    cases = [["case_id", "slide_id", "site", "diagnosis", "age", "days"]]
    radiomics = [["case_id", "volume", "entropy"]]
    for name in ("slides", "new", "scans"):
        (folder / name).mkdir()
    for number in range(CASES + 2):
        name, (diagnosis, lesion) = f"C{number:02}", lesions[number % 2]
        path = folder / ("slides" if number < CASES else "new") / f"{name}.tif"
        write_pyramid(path, pictures.draw_slide(lesion, (1, 1), rng), pictures.MPP, description="Synthetic")
        if number < CASES:
            visit = brains.draw_visit(brains.Tumour(10 + 8 * (number % 2), enhances=True), 3, rng)
            write_volume(visit["T1Gd"], folder / "scans" / f"{name}_t1ce.nii.gz")
            write_volume(visit["tumour-mask"], folder / "scans" / f"{name}_seg.nii.gz")
            site, age, days = "AB"[number // 2 % 2], 40 + number * 7 % 40, (500, 100)[number % 2] + number
            cases.append([name, name, site, diagnosis, str(age), str(days)])
            radiomics.append([name, *map(str, rng.normal(size=2))])
    for name, rows in (("cases", cases), ("radiomics", radiomics)):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


@dataclass
class _Ids:
    """`ids["slides"]` is the id of one row in that list of the API."""

    installation: Installation
    choose: Callable[[Iterator[int]], int]

    def __getitem__(self, name: str) -> int:
        return self.choose(row["id"] for row in self.installation.listed(name))


def _finish_jobs(installation: Installation, after: int) -> None:
    while any(job["active"] for job in installation.listed("jobs")):
        time.sleep(0.25)
    if failed := [job for job in installation.listed("jobs") if job["id"] > after and job["state"] != "done"]:
        raise RuntimeError(f"{failed[0]['title']}: {failed[0]['error']}")


def _rows(installation: Installation, folder: Path) -> Iterator[list[str]]:
    for name, line in WORKFLOWS.items():
        line = line.format(files=folder, first=_Ids(installation, min), last=_Ids(installation, max))
        before = max((job["id"] for job in installation.listed("jobs")), default=0)
        started = time.perf_counter()
        answer = installation.cost_of(line).wall
        ran_job = any(job["id"] > before for job in installation.listed("jobs"))
        _finish_jobs(installation, before)
        waits = ran_job and "coverslip " not in line
        yield [name, duration(answer), duration(time.perf_counter() - started) * waits]


def time_workflows(parent: Path) -> None:
    """Each step builds on those before, so none can be run alone."""
    folder = Path(mkdtemp(prefix="workflows-", dir=parent))
    _draw(folder)
    furnish_all({0: folder / "home"})
    with running(folder / "home") as installation:
        print_table(
            f"{CASES} synthetic cases, each with a drawn slide and scan, on a real server with its worker (wall time, "
            "run once). Training is cut to two folds of an epoch or two, so this is mostly the cost of getting a job "
            "started and finished. A command waits for its jobs.",
            ["Step", "Answer", "With its jobs"],
            _rows(installation, folder),
        )
