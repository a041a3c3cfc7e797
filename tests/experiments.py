"""Finished experiments from simulated predictions, without torch or slide files."""

import numpy as np

from cases.models import Case, Label, Site, Task
from jobs.models import Job
from slides.models import Slide
from training.concluding import conclude
from training.launching import launch
from training.models import TAKING_PART, Prediction
from training.planning import Proposal, plan
from training.selection import Inclusion


def simulated_task(cohort, cases=60, classes=("GBM", "PCNSL"), sites=("North", "South", "West"), slides=1, **task):
    """Labelled cases with ready slides that have no files. `task` may give name, positive, ordered and groupings."""
    task = Task.objects.create(cohort=cohort, classes=list(classes), **{"name": "diagnosis", **task})
    sites = [Site.objects.get_or_create(cohort=cohort, name=name)[0] for name in sites]
    rows = Case.objects.bulk_create(
        Case(cohort=cohort, name=f"C{i:04}", site=sites[i // len(classes) % len(sites)]) for i in range(cases)
    )
    Label.objects.bulk_create(
        Label(task=task, case=case, value=classes[i % len(classes)], source="simulated") for i, case in enumerate(rows)
    )
    Slide.objects.bulk_create(
        Slide(cohort=cohort, case=case, name=f"{case.name}-{n}", digest=f"{case.pk}-{n}", state="ready", mpp=0.25)
        for case in rows
        for n in range(1, slides + 1)
    )
    return task


def simulated_experiment(task, skill=2.0, name="", grouping="", inclusion=None, **settings):
    """Works on any task with ready slides. `skill` is how far the true class's logit stands out; 0 is chance."""
    proposal = Proposal(task, "clam", "", settings, grouping, inclusion or Inclusion(), name=name)
    planned = plan(proposal, None)
    experiment, target = launch(planned, None), planned.target
    random = np.random.default_rng([planned.settings.seed, round(skill * 1000)])
    by_slide = planned.settings.unit == "slide"
    bags = {}
    for row in experiment.enrolments.filter(TAKING_PART):
        bags.setdefault(row.case_name, {})[row.slide_name if by_slide else ""] = row

    def predictions(fold):
        for tested, case_names in ((True, fold.test), (False, fold.validation)):
            for slide_name, row in (bag for case_name in case_names for bag in bags[case_name].items()):
                truth = target.class_of[row.label]
                odds = np.exp(random.normal(size=len(target.classes)) + skill * (np.array(target.classes) == truth))
                known = {"case_name": row.case_name, "slide_name": slide_name, "site": row.site, "truth": truth}
                yield Prediction(fold=fold, tested=tested, probabilities=(odds / odds.sum()).tolist(), **known)

    for fold in experiment.folds.all():
        Prediction.objects.bulk_create(predictions(fold))
        epochs = np.arange(1, 25)
        train = 0.7 * np.exp(-epochs / 6) + 0.05
        validation = train + 0.006 * epochs + random.normal(0, 0.01, len(epochs))
        fold.history = [
            {"epoch": int(e), "train_loss": t, "validation_loss": v}
            for e, t, v in zip(epochs, train, validation, strict=True)
        ]
        fold.best_epoch = int(validation.argmin()) + 1
        fold.save()
    experiment.enrolments.filter(TAKING_PART).update(patches=100, mpp=planned.settings.mpp)
    experiment.versions = {"coverslip": "simulated", "device": "cpu"}
    conclude(experiment)
    experiment.save()
    Job.objects.filter(pk=experiment.job_id).update(state=Job.State.DONE)
    experiment.refresh_from_db()
    return experiment
