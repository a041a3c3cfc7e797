"""Any number of cases, with everything that lists them. Slides and scans are rows without files, and predictions,
opinions and readers' answers are simulated."""

import csv
import io
import json
import random

from django.db.models import CharField
from django.db.models.functions import Cast

from cases import store
from cases.follow_up import Rule
from cases.importing.operations import run_import, table_from
from cases.importing.options import Options
from cases.models import AuditEvent
from cases.survival import save_survival_task
from coverslip.demo.readers import add_simulated_study
from jobs.models import Job
from mri.models import Scan
from tests.experiments import simulated_experiment
from training import results
from training.grids.results import Standing
from training.published.external import Outcome
from training.published.models import CohortRun, Consultation, PublishedModel, SeenSlide

SLIDES_PER_CASE = 779 / 660
SMALLEST_STUDY = 45
AUDIT_ENTRIES_PER_CASE = 10


def slide_table(cases, mark="", sites=3):
    out, chance = io.StringIO(), random.Random(0)
    table = csv.writer(out)
    table.writerow(["case_id", "slide_id", "site", f"diagnosis{mark}", "age", "sex", f"days{mark}"])
    for n in range(cases):
        facts = ("GBM", "PCNSL")[n % 2], chance.randint(30, 85), chance.choice("FM"), 1 + n * 331 % 730
        for slide in range(round((n + 1) * SLIDES_PER_CASE) - round(n * SLIDES_PER_CASE)):
            table.writerow([f"C{mark}{n:05}", f"C{mark}{n:05}-{slide}", f"Site {n // 2 % sites}", *facts])
    return out.getvalue().encode()


def populate(cohort, user, cases, mark="", sites=3, folds=5):
    """Returns ids, named as in tests/security/world.py. With another `mark` it adds to the same cohort."""
    run_import(cohort, [table_from(slide_table(cases, mark, sites), "cases.csv")], Options(), user)
    cohort.slides.filter(path="", name__startswith=f"C{mark}").update(
        state="ready", reason="", mpp=0.25, width=60_000, height=40_000, digest=Cast("pk", CharField())
    )
    task = cohort.tasks.get(name=f"diagnosis{mark}")
    task.positive = "PCNSL"
    task.save()
    added = list(cohort.cases.filter(labels__task=task))
    Scan.objects.bulk_create(
        Scan(cohort=cohort, case=case, name=f"{case}_{kind}", kind=kind, state="ready", digest=f"{case}{kind}")
        for n, case in enumerate(added)
        for kind in Scan.SEQUENCES[n % 10 == 0 :]
    )
    AuditEvent.objects.bulk_create(
        AuditEvent(cohort=cohort, actor=user.username, action="viewed", subject=f"case {case}")
        for case in added * AUDIT_ENTRIES_PER_CASE
    )
    survival = save_survival_task(cohort, Rule([f"days{mark}"], "days"), user, f"one year{mark}")
    rival, experiment = (simulated_experiment(task, skill, f"Skill {skill}", folds=folds) for skill in (1.0, 2.0))
    weaker, prognosis = (simulated_experiment(survival, skill, f"Skill {skill}", folds=folds) for skill in (0.5, 1.5))
    study = add_simulated_study(cohort, task, min(cases, max(SMALLEST_STUDY, cases // 10)))
    cohort.studies.filter(pk=study.pk).update(name=f"Study {mark}")
    model = _published(experiment)
    run = _run(model, task, experiment)
    rows = {
        "cohort": cohort,
        "case": added[-1],
        "task": task,
        "survival": survival,
        "import": cohort.imports.first(),
        "experiment": experiment,
        "rival": rival,
        "prognosis": prognosis,
        "weaker": weaker,
        "grid": _grid(rival, experiment),
        "table_one": _grid(weaker, prognosis, against_best=True),
        "study": study,
        "model": model,
        "run": run,
        "consultation": run.consultations.first(),
    }
    return {name: row.pk for name, row in rows.items()}


def _grid(*experiments, **options):
    grid = experiments[0].cohort.grids.create(name="Grid", **options)
    for each in experiments:
        grid.cells.create(experiment=each, row=each.name, encoder="ResNet")
    Standing.of(grid).exhibits()  # as its last experiment's job does
    return grid


def _published(experiment):
    facts = {"experiment": experiment.name, "cohort": "", "synthetic": True, "cases": 0, "slides": 0, "sites": []}
    facts |= {"data": {"columns": ["Site", "Cases"], "rows": []}, "warnings": [], "versions": {}}
    model = PublishedModel.objects.create(
        cohort=experiment.cohort,
        name=f"Model {experiment.pk}",
        **{fact: getattr(experiment, fact) for fact in ("method", "settings", "target", "inclusion")},
        folds=["Fold 1"],
        thresholds={"confidence": 0.5, "novelty": 1, "operating": {"": {"positive": "PCNSL", "threshold": 0.4}}},
        record=facts | {"headline": experiment.headline},
    )
    with store.writing(model.evaluation_path) as draft:
        draft.write_text(json.dumps(results.metrics_of(experiment)))
    SeenSlide.objects.bulk_create(
        SeenSlide(model=model, case_id=r.case_id, slide_id=r.slide_id, truth=r.label, learnt_by=[], bag=bag)
        for bag, r in enumerate(experiment.enrolments.filter(left_out=""))
    )
    return model


def _run(model, task, experiment):
    """The model on every case, answering as the experiment did."""
    cohort, ratings = model.cohort, results.ratings_of(experiment)
    job = Job.objects.create(cohort=cohort, kind="model-on-cohort", state="done")
    run = CohortRun.objects.create(cohort=cohort, model=model, job=job, task=task, task_name=task.name)
    ids = {row.case_name: {"case_id": row.case_id, "slide_id": row.slide_id} for row in experiment.enrolments.all()}
    calm = {"uncertain": False, "unlike_training": False, "flag": ""}
    answers = [{"predicted": r.predicted, "probabilities": r.probabilities, **calm} for r in ratings]
    details = {"folds": [], "nearest": [0, 1, 2], "slides": [], "left_out": [], "novelty": 0.5}
    details |= {"seen": False, "seen_how": "", "why_uncertain": ""}
    consultations = Consultation.objects.bulk_create(
        Consultation(cohort=cohort, model=model, job=job, run=run, result=answer | details, **ids[rating.case_id])
        for rating, answer in zip(ratings, answers, strict=True)
    )
    run.predictions = [
        {"case_id": r.case_id, "slide_id": "", "site": r.site, "truth": r.truth, "consultation": asked.pk, **answer}
        for r, answer, asked in zip(ratings, answers, consultations, strict=True)
    ]
    run.save()
    Outcome(run).prepare()
    return run
