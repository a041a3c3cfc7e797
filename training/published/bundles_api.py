from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from cases.access import Role
from cases.downloads import download
from cases.models import Cohort
from cases.rest import GuardedViewSet, VisibleRow, validated
from jobs.api import JobSerializer
from jobs.models import Job
from training.published.bundles_export import export_bundle, file_name
from training.published.bundles_import import NAME_LENGTH, import_given
from training.published.models import PublishedModel


class BundleImportSerializer(serializers.Serializer):
    cohort = VisibleRow(queryset=Cohort.objects.all(), role=Role.RESEARCHER)
    file = serializers.FileField(required=False, help_text="If it fits in one request.")
    upload = serializers.UUIDField(required=False, help_text="A complete upload to this cohort, of any size.")
    path = serializers.CharField(required=False, help_text="A file inside the import folders. For admins.")
    name = serializers.CharField(required=False, max_length=NAME_LENGTH, help_text="In place of its makers' name.")


class BundleOutcomeSerializer(serializers.Serializer):
    model = serializers.IntegerField(allow_null=True, help_text="If the cohort has this bundle already.")
    job = JobSerializer(allow_null=True, help_text="Otherwise. Its result gives the model's id.")


class BundleViewSet(GuardedViewSet):
    queryset = PublishedModel.objects.all()
    read_role = write_role = Role.RESEARCHER

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def retrieve(self, request: Request, pk: str) -> StreamingHttpResponse:
        """The published model with this id, as one file."""
        model = self.get_object()
        return download(request, model.cohort, file_name(model), export_bundle(model, request.user))

    @extend_schema(
        request=BundleImportSerializer, responses={200: BundleOutcomeSerializer, 202: BundleOutcomeSerializer}
    )
    def create(self, request: Request) -> Response:
        """Import a bundle as a published model."""
        outcome = import_given(user=request.user, **validated(BundleImportSerializer, request))
        started = isinstance(outcome, Job)
        found = {"job": outcome, "model": None} if started else {"job": None, "model": outcome.pk}
        shown = BundleOutcomeSerializer(found, context={"request": request}).data
        return Response(shown, status.HTTP_202_ACCEPTED if started else status.HTTP_200_OK)


router = SimpleRouter()
router.register("model-bundles", BundleViewSet, "model-bundle")
urlpatterns = router.urls
