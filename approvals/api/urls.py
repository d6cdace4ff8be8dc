from django.urls import path, re_path, register_converter
from django.urls.converters import StringConverter
from drf_spectacular.renderers import OpenApiJsonRenderer
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from approvals.api import views
from audit.api import ExportView


class NameConverter(StringConverter):
    regex = r"[^\x00]+"  # The name of a run or an action may contain a slash.


register_converter(NameConverter, "name")

router = SimpleRouter(trailing_slash=False, use_regex_path=False)
router.register("proposals", views.ProposalViewSet, "proposal")
router.register("decisions", views.DecisionViewSet, "decision")
router.register("runs", views.RunViewSet, "run")
router.register("actions", views.ActionViewSet, "action")
router.register("attachments", views.AttachmentViewSet, "attachment")
router.register("resumptions", views.ResumptionViewSet, "resumption")

urlpatterns = [
    *router.urls,
    path("exports/<str:name>", ExportView.as_view(), name="export"),
    path("schema", SpectacularAPIView.as_view(renderer_classes=[OpenApiJsonRenderer]), name="api-schema"),
    path("docs", SpectacularSwaggerSplitView.as_view(url_name="api-schema", template_name="api.html"), name="api-docs"),
    re_path(r"", views.not_found_view),
]
