from pathlib import Path

from django.db import models

from cases import store
from cases.models import ID_LENGTH, BelongsToCase, Cohort

BASELINE = 0
MAX_TIMEPOINT = 99
WORDS_LENGTH = 100


def visit_name(timepoint: int) -> str:
    return f"Follow-up {timepoint}" if timepoint else "Baseline"


class Scan(BelongsToCase):
    """One volume of one visit: a sequence, or a mask that goes with that visit's sequences."""

    class Kind(models.TextChoices):
        T1 = "T1", "T1"
        T1GD = "T1Gd", "T1Gd"
        T2 = "T2", "T2"
        FLAIR = "FLAIR", "FLAIR"
        BRAIN_MASK = "brain-mask", "Brain mask"
        TUMOUR_MASK = "tumour-mask", "Tumour mask"

    class State(models.TextChoices):
        READY = "ready"
        PENDING = "pending", "Being checked"
        NEEDS_SEQUENCE = "needs_sequence", "Needs sequence"
        NEEDS_VISIT = "needs_visit", "Needs visit"
        DUPLICATE = "duplicate", "Second copy"
        UNREADABLE = "unreadable"

    SEQUENCES = (Kind.T1.value, Kind.T1GD.value, Kind.T2.value, Kind.FLAIR.value)
    MASKS = (Kind.BRAIN_MASK.value, Kind.TUMOUR_MASK.value)

    cohort = models.ForeignKey(Cohort, models.CASCADE, related_name="scans")
    name = models.CharField(max_length=ID_LENGTH)
    kind = models.CharField(max_length=20, choices=Kind, blank=True, help_text="Empty while it is not known.")
    timepoint = models.PositiveSmallIntegerField(default=BASELINE, help_text="0 is the baseline, 1 the next visit.")
    visit_key = models.CharField(max_length=32, blank=True, help_text="Shared by the scans of a study.")
    visit_words = models.CharField(max_length=WORDS_LENGTH, blank=True, help_text="In its names, perhaps for a visit.")
    needs_visit = models.BooleanField(default=False, help_text="Nobody has said which visit those words stand for.")
    corrected = models.BooleanField(default=False, help_text="A person set its kind and timepoint, so imports do not.")
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    reason = models.TextField(blank=True)

    path = models.TextField(blank=True, help_text="A NIfTI file: the user's own, or one in `kept_folder`.")
    digest = models.CharField(max_length=64, blank=True, help_text="Of its voxels and their place in space.")
    stamp = models.CharField(max_length=32, blank=True, help_text="Of its source's sizes and times, when last read.")
    shape = models.JSONField(null=True, help_text="Voxels along each of the file's three axes.")
    spacing = models.JSONField(null=True, help_text="Millimetres between voxels, along the same axes.")

    cohort_path = "cohort"

    class Meta:
        ordering = ["name", "pk"]
        constraints = [models.UniqueConstraint(fields=["case", "name"], name="one_scan_per_name")]
        indexes = [
            models.Index(fields=["digest", "cohort"], name="scans_by_content"),
            models.Index(fields=["cohort", "state", "timepoint", "case", "kind"], name="scans_to_count"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def kept_folder(self) -> Path:
        return store.kept_root() / "cohorts" / str(self.cohort_id) / "scans" / str(self.pk)

    @property
    def visit(self) -> str:
        return "Visit not set" if self.needs_visit else visit_name(self.timepoint)

    @property
    def is_usable(self) -> bool:
        """A sequence that models can use."""
        return self.state == self.State.READY and self.timepoint == BASELINE and self.kind in self.SEQUENCES

    @property
    def place(self) -> str:
        return f"{self.get_kind_display() or 'no sequence'}, {self.visit.lower()}"
