"""`GET /api/v1/exports/{name}`."""

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework.permissions import BasePermission, IsAuthenticated
from rest_framework.request import Request
from rest_framework.views import APIView

from audit.exports.registry import EXPORT_WRITERS, MEDIA_TYPES, start_export
from audit.exports.selection import SHAPE_CHOICES
from audit.log import get_request_actor
from common.exceptions import InvalidInputError

_ERROR_DESCRIPTIONS = {
    401: "The key is missing or invalid.",
    403: "The key does not belong to an auditor.",
    404: "There is no export of that name.",
    422: "A filter is invalid; `field` names it.",
    503: "This server does not hold the log's signing key.",
}


class IsAuditor(BasePermission):
    message = "Only a member of the group `auditors` can export."

    def has_permission(self, request: Request, view: APIView) -> bool:
        # An agent has no `is_auditor`. An unsupported method passes, so that every caller gets its 405.
        return getattr(request.user, "is_auditor", False) or request.method not in view.allowed_methods


class ExportView(APIView):
    permission_classes = [IsAuthenticated, IsAuditor]
    http_method_names = ["get"]  # A HEAD request would record an export that nobody received.

    @extend_schema(
        operation_id="export",
        summary="Download an export",
        description="For auditors. The file is streamed from one cut-off, and the export is itself recorded.",
        tags=["exports"],
        parameters=[
            OpenApiParameter("name", location="path", enum=list(EXPORT_WRITERS)),
            OpenApiParameter("from", OpenApiTypes.DATE, description="The first day."),
            OpenApiParameter("to", OpenApiTypes.DATE, description="The last day, which is included."),
            OpenApiParameter("tz", description="The zone of the days and times. By default, the server's."),
            OpenApiParameter("action"),
            OpenApiParameter("agent"),
            OpenApiParameter("shape", enum=[shape for shape, _label in SHAPE_CHOICES], description="For evals.jsonl."),
            OpenApiParameter("sensitive", enum=["masked", "shown"], description="For evals.jsonl; masked by default."),
        ],
        responses={
            **{(200, media_type.partition(";")[0]): OpenApiTypes.BINARY for media_type in MEDIA_TYPES.values()},
            **{
                (status, "application/problem+json"): OpenApiResponse(OpenApiTypes.OBJECT, description)
                for status, description in _ERROR_DESCRIPTIONS.items()
            },
        },
    )
    def get(self, request: Request, name: str) -> StreamingHttpResponse:
        for field, values in request.query_params.lists():
            if len(values) > 1:
                raise InvalidInputError(f"The parameter `{field}` may occur only once.", field=field)
        export = start_export(actor=get_request_actor(request, "api"), name=name, filters=request.query_params)
        return export.build_response()
