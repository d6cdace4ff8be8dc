from django.conf import settings
from django.db.models import QuerySet
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from approvals.api.serializers import ProposalListQuerySerializer
from common.pagination import KeysetPaginator


class ProposalPagination(BasePagination):
    """Keyset pagination by descending id, which is newest first. It runs no COUNT query."""

    default_limit = 50

    def paginate_queryset(self, queryset: QuerySet, request: Request, view: APIView | None = None) -> list:  # type: ignore[override]
        query = ProposalListQuerySerializer.parse_query(request)
        after, limit = (query["before"],) if "before" in query else None, query.get("limit", self.default_limit)
        rows, next_key = KeysetPaginator(descending=True).get_page([queryset], limit, after)
        url = settings.SAYSO_URL + request.get_full_path()
        self.next_url = replace_query_param(url, "before", next_key[0]) if next_key else None
        return rows

    def get_paginated_response(self, data: object) -> Response:
        return Response({"results": data, "next": self.next_url})
