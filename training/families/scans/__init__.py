"""Methods that learn from a case's baseline MRI scans."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from analytics.targets import Target
from cases.access import Visitor
from cases.models import Task
from mri.prepared import Prepared
from training.ages import age_choices, with_age_checked
from training.families.family import Admission, Family
from training.families.scans import origins, wording
from training.families.scans.enrolling import enrol_scans
from training.models import Enrolment, Experiment
from training.planning import Plan
from training.selection import Inclusion

QUANTILES = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
SAMPLED_VOXELS = 50_000


class ScanFamily(Family):
    learner = "training.families.scans.learner.ScanLearner"
    noun = "case"

    def choices(self, setting: str, task: Task, user: Visitor | None) -> Mapping[str, str] | None:
        if setting == "age_column":
            return age_choices(task, user)
        if setting != "start_from":
            return None
        sources = origins.sources_for(task.cohort, user)
        return {"": "Scratch", **{str(source.pk): origins.title_of(source) for source in sources}}

    def admit(self, task: Task, target: Target, inclusion: Inclusion, settings: Any, user: Visitor | None) -> Admission:
        settings = with_age_checked(task, settings)
        rows = enrol_scans(task, target, inclusion, settings.sequences)
        if not settings.start_from:
            return Admission(settings, rows)
        source = origins.source_named(settings.start_from, task.cohort, user)
        settings = origins.fitted_to(source, settings)
        return Admission(settings, rows, origins.trace(source).seen_in(task.cohort, rows))

    def name_parts(self, plan: Plan) -> list[str]:
        return [" + ".join(plan.settings.sequences), *(["transfer"] if plan.settings.start_from else [])]

    def warnings(self, plan: Plan) -> Iterable[str]:
        if not plan.settings.start_from:
            return ()
        source = origins.source_named(plan.settings.start_from, plan.proposal.task.cohort, None)
        return origins.cautions(source, plan.settings, plan.taking_part)

    def launched(self, experiment: Experiment) -> None:
        if experiment.settings["start_from"]:
            origins.keep(experiment)

    def model_sentences(self, experiment: Experiment) -> Iterable[str]:
        return wording.model_sentences(experiment)

    def embedding(self, experiment: Experiment, bag: Sequence[Enrolment]) -> np.ndarray | None:
        """Each sequence's contrast and sharpness, which is where scanners differ. It lasts while the cache does."""
        visit, sequences = Prepared(bag[0].features_key, experiment.settings["size"]), experiment.settings["sequences"]
        if not all(map(visit.has, sequences)):
            return None
        return np.concatenate([_texture(visit.volume(kind)) for kind in sequences], dtype=np.float32)


def _texture(volume: np.ndarray) -> np.ndarray:
    inside = np.flatnonzero(volume)
    sample = inside[:: len(inside) // SAMPLED_VOXELS + 1]
    measures = volume, *map(np.abs, np.gradient(volume))
    return np.concatenate([np.quantile(measure.flat[sample], QUANTILES) for measure in measures])


FAMILY = ScanFamily()
