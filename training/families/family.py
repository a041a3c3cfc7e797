"""What planning and results ask of a family. The web process imports these, so they import no torch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from analytics.exhibits import Exhibit
from analytics.stats.ratings import Rating
from analytics.targets import Target
from cases.access import Visitor
from cases.models import Cohort, Task
from training.encoders.registry import Entry
from training.models import Enrolment, Experiment
from training.selection import Inclusion

if TYPE_CHECKING:
    from training.planning import Plan


@dataclass(frozen=True)
class Admission:
    settings: Any  # with names spelt as they are stored
    enrolments: list[Enrolment]  # unsaved, covering the whole cohort
    seen: Mapping[str, str] = field(default_factory=dict)  # cases that a starting model saw, with why none is tested
    encoder: Entry | None = None


class Seen(NamedTuple):
    """What a starting model learnt from, which has reached every fold."""

    cohort: int  # where its cases are
    cases: Mapping[int, str]  # names by id
    digests: Iterable[str]


class Family:
    learner: str  # the dotted path of its `Learner`
    noun = "slide"  # what one enrolment is
    has_grad_cam = False  # whether its models are `PatchNetwork`s, which can explain a patch on request

    scorer = ""  # the dotted path of its `Scorer`, if its models can be published
    has_encoder = False  # whether they need a frozen encoder beside their own weights
    answers_as_tested = True  # otherwise a published model's figures and calibration come from `answer_if_new`
    embeds = "average features"  # what `embedding` gives, in words
    embedding_misses = "a small unfamiliar lesion, or a disease that looks like a known one"
    embedding_width = 0  # where no encoder decides it
    results_only_warnings: tuple[str, ...] = ()  # those that do not hold for a published model
    fold_settings: tuple[str, ...] = ()  # lists from which each fold chooses one value
    fold_details: type[BaseModel] | None = None  # what a bundle may hold as a `FoldModel`'s details

    @property
    def reads_slides(self) -> bool:
        """Otherwise it takes whole cases, and stains, slide counts and the unit do not apply."""
        return self.noun == "slide"

    @property
    def unused_settings(self) -> set[str]:
        return set() if self.reads_slides else {"unit"}

    def suits(self, cohort: Cohort) -> bool:
        """Whether the cohort holds what it learns from. The form opens on the first method that suits."""
        return (cohort.slides if self.reads_slides else cohort.scans).exists()

    def choices(self, setting: str, task: Task, user: Visitor | None) -> Mapping[str, str] | None:
        """The values, with their titles, that the form offers for a setting, where they depend on cohort or user."""
        return None

    def admit(self, task: Task, target: Target, inclusion: Inclusion, settings: Any, user: Visitor | None) -> Admission:
        """Who takes part. Raises `Refused` for settings that cannot work in this cohort."""
        raise NotImplementedError

    def warnings(self, plan: "Plan") -> Iterable[str]:
        return ()

    def name_parts(self, plan: "Plan") -> list[str]:
        """What tells its experiments apart, for their default names."""
        return []

    def launched(self, experiment: Experiment) -> None:
        """Keeps its own copy of whatever it borrows. It runs in the launch's transaction, and may raise `Refused`."""

    def metrics(self, experiment: Experiment, ratings: Sequence[Rating]) -> dict[str, Any]:
        """Its own parts of metrics.json."""
        return {}

    def report_sections(self, experiment: Experiment) -> Mapping[str, Sequence[Exhibit]]:
        """Its own parts of the report, by title."""
        return {}

    def model_sentences(self, experiment: Experiment) -> Iterable[str]:
        """The methods section's paragraph on the inputs and the model, in place of the shared one."""
        return ()

    def training_sentences(self, experiment: Experiment) -> Iterable[str]:
        """On the loss, the optimiser and what validation cases chose, in place of the shared sentences."""
        return ()

    def embedding(self, experiment: Experiment, bag: Sequence[Enrolment]) -> np.ndarray | None:
        """A case or slide as a vector that owes nothing to any label, for the site audit and for similar cases."""
        return None

    def why_unpublishable(self, experiment: Experiment) -> str:
        if self.scorer:
            return ""
        return f"Models of {experiment.method_title} cannot be published: second opinions are given on slides only."

    def answer_if_new(self, settings: Mapping[str, Any], details: Mapping[str, Any]) -> list[float]:
        """From a `Prediction`'s details, what the `Scorer` would have answered."""
        raise NotImplementedError

    def seen_before(self, experiment: Experiment) -> Iterable[Seen]:
        """By networks that it borrowed, other than an encoder."""
        return ()

    def card_facts(self, settings: Any) -> Mapping[str, str]:
        """What a model card says of the networks, by title."""
        return {}

    def card_limits(self, settings: Any) -> Iterable[str]:
        return ()
