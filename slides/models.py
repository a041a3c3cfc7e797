from django.db import models

from cases.models import ID_LENGTH, BelongsToCase, Cohort
from slides.regions_models import Region, RegionClass  # noqa: F401
from slides.uploads.models import Upload, UploadedCopy  # noqa: F401

HE = "H&E"
PARAFFIN = "paraffin"


class Slide(BelongsToCase):
    """`name` is the id that users know. Geometry is in level-0 pixels of the whole glass."""

    class State(models.TextChoices):
        READY = "ready"
        PENDING = "pending", "Being prepared"
        MISSING = "missing", "No file"
        NEEDS_MPP = "needs_mpp", "Needs scale"
        NO_TISSUE = "no_tissue", "No tissue"
        UNREADABLE = "unreadable"
        EXCLUDED = "excluded"

    class Scale(models.TextChoices):
        """Where `mpp` came from. An earlier source overrides a later one."""

        SLIDE = "slide", "set for this slide"
        TABLE = "table", "from the table"
        FILE = "file", "from the file"
        IMPORT = "import", "given at import"
        SITE = "site", "set for its site"

    WAITING = "It has not been prepared yet. If its job has stopped, retry it on the Slides page or import it again."

    cohort = models.ForeignKey(Cohort, models.CASCADE, related_name="slides")
    name = models.CharField(max_length=ID_LENGTH)
    stain = models.CharField(max_length=100, default=HE)
    preparation = models.CharField(max_length=100, default=PARAFFIN)
    state = models.CharField(max_length=20, choices=State, default=State.MISSING)
    reason = models.TextField(blank=True)

    path = models.TextField(blank=True)
    digest = models.CharField(max_length=64, blank=True)
    stamp = models.CharField(max_length=32, blank=True, help_text="Of its files' sizes and times, when last read.")
    converted = models.BooleanField(default=False, help_text="Read from a pyramid that was built from the file.")
    width = models.PositiveIntegerField(null=True)
    height = models.PositiveIntegerField(null=True)
    bounds = models.JSONField(null=True, help_text="The scanned box: x, y, width, height.")
    mpp = models.FloatField(null=True)
    mpp_source = models.CharField(max_length=20, choices=Scale, blank=True)

    tissue_mm2 = models.FloatField(null=True)
    corrections = models.CharField(max_length=32, blank=True, help_text="Of the regions that change its tissue.")
    ink_mm2 = models.FloatField(null=True)
    sharpness = models.FloatField(null=True)
    likeness = models.BinaryField(null=True, help_text="A fingerprint of its picture.")
    picture_key = models.CharField(max_length=64, blank=True, help_text="The digest of its picture's first file.")
    unreadable_tiles = models.PositiveIntegerField(default=0)

    cohort_path = "cohort"

    class Meta:
        ordering = ["name", "pk"]
        constraints = [models.UniqueConstraint(fields=["cohort", "name"], name="one_slide_per_name")]
        indexes = [models.Index(fields=["digest", "cohort"], name="slides_by_content")]

    def __str__(self) -> str:
        return self.name
