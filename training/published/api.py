from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from cases import audit
from cases.access import Role
from cases.errors import Refused
from cases.models import Cohort, Task
from cases.rest import GuardedViewSet, VisibleRow
from jobs.api import JobSerializer
from slides.models import Slide
from training.models import Experiment
from training.published import card, consulting, external, publishing
from training.published.models import CohortRun, Consultation, Diagnosis, PublishedModel

OTHER_PATIENTS = "In another cohort, the same id and site as a training case does not mean the same patient."


class PublishedModelSerializer(serializers.ModelSerializer):
    experiment = VisibleRow(queryset=Experiment.objects.all(), role=Role.RESEARCHER)
    limits = serializers.SerializerMethodField()

    class Meta:
        model = PublishedModel
        read_only_fields = (
            *("cohort", "published_by", "published_at", "withdrawn_at", "method", "settings", "target", "inclusion"),
            *("encoder", "folds", "thresholds", "record"),
        )
        fields = ("id", "experiment", "name", "intended_use", "limits", *read_only_fields)

    def get_limits(self, model: PublishedModel) -> list[str]:
        return card.limits(model)

    def create(self, validated_data: dict[str, Any]) -> PublishedModel:
        return publishing.publish(**validated_data, user=self.context["request"].user)


class DiagnosisSerializer(serializers.ModelSerializer):
    class Meta:
        model = Diagnosis
        fields = ("author", "value", "comment", "recorded_at")
        read_only_fields = ("author",)


class SecondOpinionSerializer(serializers.ModelSerializer):
    model = VisibleRow(queryset=PublishedModel.objects.all())
    slide = VisibleRow(queryset=Slide.objects.all())
    mpp = serializers.FloatField(write_only=True, required=False, help_text="For a slide that has no scale.")
    other_patient = serializers.BooleanField(write_only=True, default=False, help_text=OTHER_PATIENTS)
    job = JobSerializer(read_only=True)
    diagnoses = DiagnosisSerializer(many=True, read_only=True)
    predicted = serializers.SerializerMethodField()

    class Meta:
        model = Consultation
        read_only_fields = ("cohort", "case", "run", "created_at")
        fields = ("id", "model", "slide", "mpp", "other_patient", "job", "predicted", "diagnoses", *read_only_fields)

    def get_predicted(self, consultation: Consultation) -> str | None:
        return consultation.result["predicted"] if consultation.result else None

    def create(self, validated_data: dict[str, Any]) -> Consultation:
        return consulting.consult(**validated_data, user=self.context["request"].user)


class FullSecondOpinionSerializer(SecondOpinionSerializer):
    result = serializers.SerializerMethodField()

    class Meta(SecondOpinionSerializer.Meta):
        fields = (*SecondOpinionSerializer.Meta.fields, "result")  # type: ignore[assignment]

    def get_result(self, row: Consultation) -> dict[str, Any] | None:
        return consulting.described(row.model, row.result, self.context["request"].user) if row.result else None


class CohortRunSerializer(serializers.ModelSerializer):
    model = VisibleRow(queryset=PublishedModel.objects.all())
    cohort = VisibleRow(queryset=Cohort.objects.all(), role=Role.RESEARCHER)
    task = VisibleRow(queryset=Task.objects.all(), allow_null=True, default=None)
    other_patients = serializers.BooleanField(write_only=True, default=False, help_text=OTHER_PATIENTS)
    job = JobSerializer(read_only=True)

    class Meta:
        model = CohortRun
        fields = ("id", "model", "cohort", "task", "other_patients", "job", "created_at")

    def create(self, validated_data: dict[str, Any]) -> CohortRun:
        return external.start_run(**validated_data, user=self.context["request"].user)


class _ListedAndCreated(mixins.CreateModelMixin, mixins.ListModelMixin, mixins.RetrieveModelMixin, GuardedViewSet):
    write_role = Role.RESEARCHER


class PublishedModelViewSet(mixins.DestroyModelMixin, _ListedAndCreated):
    """Published models: the folds of a finished experiment as an ensemble, with a model card."""

    queryset = PublishedModel.objects.all()
    serializer_class = PublishedModelSerializer

    def perform_destroy(self, instance: PublishedModel) -> None:
        publishing.delete_model(instance, self.request.user)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, pk: str) -> Response:
        publishing.withdraw(model := self.get_object(), request.user)
        return Response(self.get_serializer(model).data)

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def performance(self, request: Request, pk: str) -> Response:
        """The cross-validation's figures, pooled and for each site."""
        return Response(card.evaluation_of(self.get_object()))


class SecondOpinionViewSet(_ListedAndCreated):
    """A published model's opinion of a slide or its case. `result` is null until the job is done."""

    queryset = Consultation.objects.select_related("job").prefetch_related("diagnoses")
    write_role = Role.PATHOLOGIST

    def get_serializer_class(self) -> type[SecondOpinionSerializer]:
        return SecondOpinionSerializer if self.action == "list" else FullSecondOpinionSerializer

    @extend_schema(request=DiagnosisSerializer, responses=DiagnosisSerializer)
    @action(detail=True, methods=["put"])
    def diagnosis(self, request: Request, pk: str) -> Response:
        """Record your own diagnosis. It does not change the cohort's labels."""
        consultation, given = self.get_object(), DiagnosisSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        recorded = consulting.record_diagnosis(consultation, request.user, **given.validated_data)
        return Response(DiagnosisSerializer(recorded).data)


class CohortRunViewSet(mixins.DestroyModelMixin, _ListedAndCreated):
    """A published model on a whole cohort. With a task, it is scored against that task's labels."""

    queryset = CohortRun.objects.select_related("job").defer(*external.BULKY)
    serializer_class = CohortRunSerializer

    def perform_destroy(self, instance: CohortRun) -> None:
        external.delete_run(instance, self.request.user)

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def results(self, request: Request, pk: str) -> Response:
        outcome = external.Outcome(run := self.get_object())
        if not outcome.finished:
            raise Refused(f"The run is {run.job.state}, so it has no results.")
        found: dict[str, Any] = {"predictions": outcome.predictions, "left_out": outcome.left_out}
        if outcome.scored:
            found["evaluation"] = outcome.panel.evaluation
            found["site_audit"] = outcome.site_audit
            found["operating_points"] = outcome.operating_points
        audit.record(request.user, "exported", f"results of model {run.model}", run.cohort)
        return Response(found)


router = SimpleRouter()
router.register("models", PublishedModelViewSet, "model")
router.register("second-opinions", SecondOpinionViewSet, "second-opinion")
router.register("model-runs", CohortRunViewSet, "model-run")
urlpatterns = router.urls
