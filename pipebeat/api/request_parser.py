"""Reading a request, and refusing what no call could store."""

import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

from django.http import HttpRequest
from ninja import parser
from pydantic import BeforeValidator, WithJsonSchema

from pipebeat.api.errors import BROKE_OFF, HttpStatusError
from pipebeat.definitions.yaml_parser import MAX_DEPTH
from pipelines.errors import InvalidInputError
from schedules.definition import parse_timestamp, to_utc

CHUNK_BYTES = 1024**2
TOO_DEEP = f"JSON may be nested {MAX_DEPTH} levels deep at most."
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Instant = Annotated[
    datetime,
    BeforeValidator(lambda value: to_utc(parse_timestamp(value), "UTC")),
    WithJsonSchema({"type": "string", "examples": ["2027-01-31T09:00:00Z"]}),
]


def check_request(request: HttpRequest) -> None:
    # Django would take such a body for an empty one.
    if "Transfer-Encoding" in request.headers:
        raise HttpStatusError(411, "Send the body with a Content-Length, not in chunks.")
    _check(request.path, ("path",))
    _check(request.GET.dict())


def chunks(request: HttpRequest, most: int, too_large: str) -> Iterator[bytes]:
    """The body as it is. It fails at the end if the sender broke off, so that half a file never passes for a whole."""
    left = int(request.headers.get("Content-Length") or 0)
    if left > most:
        raise HttpStatusError(413, too_large)
    while chunk := request.read(CHUNK_BYTES):
        left -= len(chunk)
        yield chunk
    if left:
        raise InvalidInputError(BROKE_OFF, "body")


class Parser(parser.Parser):
    def parse_body(self, request: HttpRequest) -> dict[str, Any]:
        try:
            data = json.loads(request.body)
        except RecursionError:
            raise InvalidInputError(TOO_DEEP, "body") from None
        except ValueError as error:
            raise InvalidInputError(
                f"The body cannot be read as JSON: {str(error).partition(';')[0]}.", "body"
            ) from None
        if not isinstance(data, dict):
            raise InvalidInputError("The body must be a JSON object.", "body")
        _check(data)
        return data


def _check(value: object, place: tuple[object, ...] = ()) -> None:
    problem = ""
    if len(place) > MAX_DEPTH:
        problem = TOO_DEEP
    elif isinstance(value, dict):
        for key, inner in value.items():
            _check(key, place)
            _check(inner, (*place, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            _check(inner, (*place, index))
    elif isinstance(value, str) and _UNSTORABLE.search(value):
        problem = "Text cannot contain a NUL character or half of a surrogate pair."
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        problem = "A whole number must fit 64 bits. Send a longer one as text."
    elif isinstance(value, float) and not math.isfinite(value):
        problem = "A number must be finite."
    if problem:
        raise InvalidInputError(problem, ".".join(map(str, place)))
