"""Gives the demo's Second opinion page a published model, and two new slides to ask it about."""

from cases.errors import Refused
from coverslip.demo import pictures
from coverslip.demo.building import SITES, Row, draw_once, import_rows
from jobs.running import Run
from jobs.waiting import follow
from training.published.publishing import publish

NAME = "Synthetic lesions"
INTENDED_USE = "Tells the demo's benign, round cell and spindle cell slides apart. It knows nothing of real tissue."
FADED = (0.45, 0.4)
# Each with its lesion and its dyes. They have no label.
NEW_SLIDES = {
    Row("SYN-NEW-1", "SYN-NEW-1-faded", "Cedar", ""): (pictures.LESIONS["spindle cell"], FADED),
    Row("SYN-NEW-2", "SYN-NEW-2", "Birch", ""): (pictures.LESIONS["round cell"], SITES["Birch"]),
}
FIRST_SEED = 1000


def publish_model(run: Run, experiment: int) -> None:
    cohort = run.job.cohort
    run.stage("Waiting for the experiment")
    if not (found := cohort.experiments.filter(pk=experiment).first()):
        raise Refused("The demo's experiment has been deleted. Publish another under Second opinion.")
    for _ in follow(found.job):
        pass
    found.refresh_from_db()
    if not found.finished:
        raise Refused("The demo's experiment did not finish. Resume it under Experiments, and then resume this job.")

    run.stage("Publishing the model")
    if not found.published_models.exists():
        publish(found, NAME, INTENDED_USE, run.job.user)
    run.stage("Drawing slides to ask it about")
    folder = cohort.kept_folder / "demo-new"
    for seed, (row, (lesion, dyes)) in enumerate(NEW_SLIDES.items(), FIRST_SEED):
        draw_once(folder, row, lesion, dyes, seed)
    import_rows(cohort, list(NEW_SLIDES), folder, "new-slides.csv")
