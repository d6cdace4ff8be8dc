"""Conversion of exceptions to RFC 9457 problem details."""

import logging
from http import HTTPStatus
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import Http404
from rest_framework import exceptions
from rest_framework.response import Response

from agents.models import Agent
from approvals.serializers import serialize_proposal
from common.api.parsers import JSONPath, build_field_error
from common.exceptions import InvalidInputError, ServiceError, UnavailableError

logger = logging.getLogger(__name__)

PROBLEM_CONTENT_TYPE = "application/problem+json"
_ERROR_CODES_BY_STATUS = {401: "unauthenticated", 403: "forbidden"}


def handle_api_exception(exception: Exception, context: dict[str, Any]) -> Response | None:
    if not (error := convert_exception(exception)):
        return None
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    for_agent = bool(error.proposal) and isinstance(context["request"].user, Agent)
    try:
        problem = serialize_error(error, for_agent=for_agent)
    except (OperationalError, InterfaceError) as database_error:  # Serializing a proposal queries its decisions.
        return handle_api_exception(database_error, context)
    return Response(problem, status=error.status, headers=headers, content_type=PROBLEM_CONTENT_TYPE)


def convert_exception(exception: Exception) -> ServiceError | None:
    """Return the ServiceError for `exception`, or None if it is an internal error."""
    if isinstance(exception, ServiceError):
        return exception
    if isinstance(exception, exceptions.ValidationError):
        return _convert_first_validation_error(exception.detail, ())
    if isinstance(exception, Http404):
        exception = exceptions.NotFound()
    if isinstance(exception, exceptions.APIException):
        code = _ERROR_CODES_BY_STATUS.get(exception.status_code, exception.default_code)
        error = ServiceError(str(exception.detail), code=code)
        error.status = exception.status_code
        return error
    if isinstance(exception, OperationalError | InterfaceError):
        logger.warning("The database is unavailable (%s)", type(exception.__cause__ or exception).__name__)
        return UnavailableError("The database is unavailable. Retry the same request.", retry_after=1)
    return None


def serialize_error(error: ServiceError, *, for_agent: bool = False) -> dict[str, object]:
    problem = {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "code": error.code,
        "detail": error.detail,
    }
    if error.field:
        problem["field"] = error.field
    if error.proposal:
        problem["proposal"] = serialize_proposal(error.proposal, for_agent)
    return problem


def _convert_first_validation_error(detail: object, path: JSONPath) -> ServiceError:
    if isinstance(detail, dict):
        name, field_detail = next(iter(detail.items()))
        return _convert_first_validation_error(field_detail, path if name == "non_field_errors" else (*path, name))
    if isinstance(detail, list):
        return _convert_first_validation_error(detail[0], path)
    return build_field_error(InvalidInputError, path, str(detail))
