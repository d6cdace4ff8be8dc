"""Errors that are reported to the caller. The API returns them as RFC 9457 problems; pages show `detail`."""

from typing import Any


class ServiceError(Exception):
    status = 400
    code = "bad_request"

    def __init__(
        self, detail: str, *, code: str = "", field: str = "", proposal: Any = None, retry_after: int | None = None
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.field = field
        self.proposal = proposal
        self.retry_after = retry_after


class ForbiddenError(ServiceError):
    status, code = 403, "forbidden"


class NotFoundError(ServiceError):
    status, code = 404, "not_found"


class ConflictError(ServiceError):
    status, code = 409, "wrong_state"


class PayloadTooLargeError(ServiceError):
    status, code = 413, "too_large"


class InvalidInputError(ServiceError):
    status, code = 422, "invalid"


class TooManyRequestsError(ServiceError):
    status, code = 429, "too_many"


class UnavailableError(ServiceError):
    status, code = 503, "unavailable"


class ChangeSubmitted(Exception):
    """A write became the proposal `proposal_id`. Not a ServiceError, so that only the admin site catches it."""

    def __init__(self, detail: str, proposal_id: object) -> None:
        super().__init__(detail)
        self.detail, self.proposal_id = detail, proposal_id
