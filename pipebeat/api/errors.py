"""The one shape of every refusal."""

import logging

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent
from django.db import InterfaceError, OperationalError
from django.http import HttpResponse, UnreadablePostError
from ninja.errors import AuthenticationError, HttpError

from pipebeat.schemas.base import Output
from pipelines.errors import (
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    PipebeatError,
    UnavailableError,
)

CODES = {
    400: "invalid",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    411: "length_required",
    413: "too_large",
    429: "too_many_requests",
    500: "server_error",
    503: "unavailable",
}
STATUSES = {NotFoundError: 404, ForbiddenError: 403, ConflictError: 409, UnavailableError: 503, PipebeatError: 400}
BROKE_OFF = "The body did not arrive whole."
NO_TOKEN = "Send a token that has not expired or been revoked, as `Authorization: Bearer TOKEN`."

logger = logging.getLogger(__name__)


class Error(Output):
    code: str
    """The kind of refusal, such as invalid, forbidden, not_found or conflict."""
    message: str
    """The cause, for a person."""
    field: str | None
    """The dotted path of the value at fault, such as `steps.2.columns`."""


class HttpStatusError(PipebeatError):
    """For the causes that only HTTP has."""

    def __init__(self, status: int, message: str, **headers: str) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def build_error_response(error: BaseException) -> HttpResponse:
    known = _known(error)
    if isinstance(known, HttpStatusError):
        status, headers = known.status, known.headers
    else:
        status, headers = next(status for kind, status in STATUSES.items() if isinstance(known, kind)), {}
    body = Error(code=CODES[status], message=str(known), field=getattr(known, "field", "") or None)
    return HttpResponse(body.model_dump_json(), content_type="application/json", status=status, headers=headers)


def _known(error: BaseException) -> PipebeatError:
    match error:
        case PipebeatError():
            return error
        case AuthenticationError():
            return HttpStatusError(401, NO_TOKEN, **{"WWW-Authenticate": "Bearer"})
        case HttpError() if error.__cause__:  # how ninja passes on what the parser raised
            return _known(error.__cause__)
        case RequestDataTooBig():
            return HttpStatusError(413, f"A JSON body may have {settings.DATA_UPLOAD_MAX_MEMORY_SIZE:,} bytes at most.")
        case TooManyFieldsSent():
            return InvalidInputError("The address has too many options.")
        case UnreadablePostError():
            return InvalidInputError(BROKE_OFF, "body")
        case OperationalError() | InterfaceError():
            logger.warning("An API call could not use the database: %s", error)
            return UnavailableError("The database cannot answer now. Try again.")
    logger.error("An API call failed", exc_info=error)
    return HttpStatusError(500, "Pipebeat failed. The web server's log has the cause.")
