"""Lists that come a page at a time. A page costs the same however deep it lies."""

from typing import Annotated, Any, Generic, TypeVar

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja.params.functions import Query

from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.base import Output
from pipebeat.web.pagination import paginate_request
from pipelines.errors import InvalidInputError

MAX_PAGE_SIZE = 1000
BAD_CURSOR = "Pass the `next` of this list's previous page, unchanged."

T = TypeVar("T")
Cursor = Annotated[str, Query(description="The `next` of the previous page.")]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most items on a page.")]


class Page(Output, Generic[T]):
    items: list[T]
    next: str | None
    """Pass it as `after` for the following page. It is null on the last."""


def paginate_rows(request: HttpRequest, rows: QuerySet[Any], size: int, *order: str) -> tuple[list[Any], str | None]:
    """The rows after the request's `after`, and the cursor of the following page."""
    try:
        page = paginate_request(request, rows, *order, size=size)
    except InvalidInputError:
        raise InvalidInputError(BAD_CURSOR, "after") from None
    return page.rows, page.after or None
