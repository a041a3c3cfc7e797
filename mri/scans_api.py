from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from cases.access import Role
from cases.models import Case, Cohort
from cases.rest import GuardedViewSet, VisibleRow, validated
from mri.corrections import correct, delete_scan, move_to_visit, scans_named
from mri.models import MAX_TIMEPOINT, Scan
from mri.status import with_twins


class ScanSerializer(serializers.ModelSerializer):
    case_name = serializers.CharField(source="case.name")
    duplicate_of = serializers.CharField(allow_null=True, help_text="Another case that holds the same image.")

    class Meta:
        model = Scan
        fields = (
            *("id", "cohort", "name", "case", "case_name", "kind", "timepoint", "corrected", "state", "reason"),
            *("shape", "spacing", "duplicate_of", "visit_words", "needs_visit"),
        )


class ScanFilterSerializer(serializers.Serializer):
    cohort = VisibleRow(queryset=Cohort.objects.all(), required=False)
    case = VisibleRow(queryset=Case.objects.all(), required=False)
    state = serializers.ChoiceField(Scan.State.choices, required=False)


class ScanCorrectionSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(Scan.Kind.choices, allow_blank=True, required=False)
    timepoint = serializers.IntegerField(min_value=0, max_value=MAX_TIMEPOINT, required=False)


class ScanVisitsSerializer(serializers.Serializer):
    cohort = VisibleRow(queryset=Cohort.objects.all(), role=Role.RESEARCHER)
    timepoint = serializers.IntegerField(min_value=0, max_value=MAX_TIMEPOINT)
    words = serializers.CharField(default="", help_text="Takes the scans with these `visit_words`.")
    scans = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=2**62), default=list, max_length=10_000
    )


@extend_schema_view(list=extend_schema(parameters=[ScanFilterSerializer]))
class ScanViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, GuardedViewSet):
    queryset = Scan.objects.select_related("case").defer("case__columns")
    serializer_class = ScanSerializer
    write_role = Role.RESEARCHER

    def get_queryset(self) -> QuerySet[Any]:
        scans = with_twins(super().get_queryset(), Scan.objects.visible_to(self.request.user))
        return scans.filter(**validated(ScanFilterSerializer, self.request)) if self.action == "list" else scans

    @extend_schema(request=ScanCorrectionSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Corrects the sequence or the timepoint, of which 0 is the baseline."""
        correct(scan := self.get_object(), request.user, **validated(ScanCorrectionSerializer, request))
        return Response(ScanSerializer(scan).data)

    @extend_schema(request=ScanVisitsSerializer, responses=dict)
    @action(["POST"], detail=False)
    def visits(self, request: Request) -> Response:
        """Sets the timepoint of many scans: those with the `words`, or else those listed."""
        given = validated(ScanVisitsSerializer, request)
        scans = Scan.objects.visible_to(request.user, Role.RESEARCHER).filter(cohort=given["cohort"])
        chosen = scans_named(scans, given["words"]) if given["words"] else scans.filter(pk__in=given["scans"])
        return Response({"moved": move_to_visit(chosen, given["timepoint"], request.user)})

    def perform_destroy(self, instance: Scan) -> None:
        if instance.cohort.role_of(self.request.user) != Role.ADMIN:
            raise PermissionDenied("Deleting a scan needs the admin role in the cohort.")
        delete_scan(instance, self.request.user)


router = SimpleRouter()
router.register("scans", ScanViewSet)
urlpatterns = router.urls
