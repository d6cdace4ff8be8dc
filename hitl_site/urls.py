from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from hitl_site.server import monitoring

urlpatterns = [
    path("api/v1/", include("approvals.api.urls")),
    path("", include("hitl_site.auth.urls")),
    path("", include("approvals.admin.configuration.invitations")),
    path("admin/", admin.site.urls),
    path("healthz", monitoring.health_view, name="healthz"),
    path("metrics", monitoring.metrics_view, name="metrics"),
    path("", RedirectView.as_view(pattern_name="admin:index")),
]
