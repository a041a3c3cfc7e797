"""The demo job: draws the slides, then imports them and launches an experiment as a user would."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cases import store
from cases.importing.operations import run_import, table_from
from cases.importing.options import Options
from cases.models import Cohort
from cases.spreadsheets import csv_chunks
from coverslip.demo import pictures
from coverslip.demo.loading import load_demo_scans
from coverslip.demo.readers import add_simulated_study
from jobs.models import Job
from jobs.operations import enqueue
from jobs.running import Run
from jobs.waiting import follow
from slides.imaging.writing import write_pyramid
from training.launching import launch
from training.planning import Proposal, plan

CASES = 45
BENIGN = "benign"
CLASSES = (BENIGN, *pictures.LESIONS)
# How strongly each site stains with haematoxylin and with eosin.
SITES = {"Alder": (1.0, 1.0), "Birch": (0.85, 1.2), "Cedar": (1.15, 0.8)}
GROUPINGS = {"tumour or not": {"groups": {BENIGN: [BENIGN], "tumour": list(pictures.LESIONS)}, "positive": "tumour"}}


class Row(NamedTuple):
    case_id: str
    slide_id: str
    site: str
    diagnosis: str


def build_demo(run: Run) -> None:
    cohort = run.job.cohort
    folder = cohort.kept_folder / "demo"
    rows = [
        Row(f"SYN-{case + 1:03}", f"SYN-{case + 1:03}-{letter}", list(SITES)[case // 3 % 3], CLASSES[case % 3])
        for case in range(CASES)
        for letter in ("AB" if case % 10 == 1 else "A")
    ]

    def draw(seed: int, row: Row) -> None:
        draw_once(folder, row, pictures.LESIONS.get(row.diagnosis), SITES[row.site], seed)

    run.stage("Drawing synthetic slides", len(rows), "slides")
    with ThreadPoolExecutor(4) as pool:
        for _ in pool.map(draw, range(len(rows)), rows):
            run.advance()

    run.stage("Importing the slides")
    import_rows(cohort, rows, folder, "synthetic.csv")
    for job in Job.objects.filter(cohort=cohort, kind="prepare-slides"):
        for _ in follow(job):
            pass

    task = cohort.tasks.get(name="diagnosis")
    task.groupings = GROUPINGS
    with run.saving():
        task.save()
        add_simulated_study(cohort, task)
        experiment = launch(plan(Proposal(task, "clam", preset="quick"), user=None), run.job.user)
        enqueue("demo-model", "Publish the demo's model", cohort, run.job.user, experiment=experiment.pk)
        load_demo_scans(run.job.user)  # queued last, so that the slides' results do not wait for it


def draw_once(folder: Path, row: Row, lesion: pictures.Cells | None, dyes: tuple[float, float], seed: int) -> None:
    path = folder / f"{row.slide_id}.tif"
    if not path.exists():
        pixels = pictures.draw_slide(lesion, dyes, np.random.default_rng(seed))
        with store.writing(path) as draft:
            write_pyramid(draft, pixels, pictures.MPP, description="Synthetic")


def import_rows(cohort: Cohort, rows: Sequence[Row], folder: Path, name: str) -> None:
    table = table_from(b"".join(csv_chunks(Row._fields, rows)), name)
    run_import(cohort, [table], Options(folders={"slides": str(folder)}))
