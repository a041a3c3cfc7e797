from pathlib import Path
from typing import ClassVar

from django.conf import settings
from django.db import models
from django.utils import timezone

from cases.access import Guarded, GuardedQuerySet
from cases.models import Cohort

STALLED_AFTER_SECONDS = 600


class WithoutHelpers(models.Manager.from_queryset(GuardedQuerySet)):  # type: ignore[misc]
    def get_queryset(self) -> GuardedQuerySet["Job"]:
        return super().get_queryset().filter(leader=None)


class Job(Guarded):
    """The row is the truth; a queue message carries only its id."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CRASHED = "crashed"
        CANCELLED = "cancelled"

    ACTIVE = (State.QUEUED, State.RUNNING)
    views_are_audited = False  # its page must open while the job holds the write lock

    cohort = models.ForeignKey(Cohort, models.CASCADE, related_name="jobs")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    title = models.CharField(max_length=300)
    kind = models.CharField(max_length=50)
    queue = models.CharField(max_length=20)
    params = models.JSONField(default=dict)
    state = models.CharField(max_length=20, choices=State, default=State.QUEUED, db_index=True)
    leader = models.ForeignKey("self", models.CASCADE, null=True, related_name="+", help_text="The job that it helps.")
    error = models.TextField(blank=True)
    result = models.JSONField(null=True)

    # Each claim raises `attempt`, and every later write names the attempt that it belongs to.
    attempt = models.PositiveIntegerField(default=0)
    deaths = models.PositiveIntegerField(default=0)
    worker = models.CharField(max_length=300, blank=True)
    heartbeat_at = models.DateTimeField(null=True)  # the claim, or none once given up; later ones are `jobs.heartbeats`

    stage = models.CharField(max_length=300, blank=True)
    done = models.BigIntegerField(default=0)
    total = models.BigIntegerField(null=True)
    unit = models.CharField(max_length=20, blank=True)
    rate = models.FloatField(null=True)
    live = models.JSONField(default=dict, help_text="What the job's page draws while it runs.")
    progress_at = models.DateTimeField(null=True)

    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    objects: ClassVar[WithoutHelpers] = WithoutHelpers()  # to users, a job and its helpers are one
    with_helpers = GuardedQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.title

    @property
    def active(self) -> bool:
        return self.state in self.ACTIVE

    @property
    def log_path(self) -> Path:
        return settings.HOME / "logs" / f"job-{self.pk}.log"

    @property
    def duration(self) -> str:
        end = self.finished_at or timezone.now()
        return spoken_duration((end - self.started_at).total_seconds()) if self.started_at else ""

    @property
    def seconds_left(self) -> float | None:
        """In this stage."""
        if self.state != self.State.RUNNING or not self.rate or not self.total:
            return None
        return max(self.total - self.done, 0) / self.rate

    @property
    def pace(self) -> str:
        if self.state != self.State.RUNNING:
            return ""
        idle = (timezone.now() - self.progress_at).total_seconds() if self.progress_at else 0
        if idle > STALLED_AFTER_SECONDS:
            return f"No progress for {spoken_duration(idle)}"
        parts = [f"{self.done:,} of {self.total:,} {self.unit}"] if self.total else []
        if self.seconds_left is not None:
            parts += [f"{self.rate:,.1f} {self.unit}/s", f"about {spoken_duration(self.seconds_left)} left"]
        return " · ".join(parts)


class Part(Guarded):
    """A piece of a job, still to be done, that any worker may take. See `jobs.sharing`."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="+")
    content = models.JSONField()
    holder = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    holder_attempt = models.PositiveIntegerField(default=0)

    cohort_path = "job__cohort"


def spoken_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
