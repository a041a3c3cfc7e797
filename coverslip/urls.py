from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from coverslip.demo.loading import demo_page
from coverslip.health import health

api = [
    path("", include("cases.api")),
    path("", include("jobs.api")),
    path("", include("slides.api")),
    path("", include("mri.api")),
    path("", include("analytics.api")),
    path("", include("training.api")),
]

handler400 = "coverslip.outages.bad_request"
handler500 = "coverslip.outages.server_error"

urlpatterns = [
    path("api/", include((api, "api"))),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    path(
        "api/docs/",
        SpectacularSwaggerSplitView.as_view(url_name="schema", template_name="api_docs.html"),
        name="api-docs",
    ),
    path("health", health, name="health"),
    path("demo/", demo_page, name="demo"),
    path("", include("frontend.urls")),
]
