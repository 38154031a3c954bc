"""The options of the `read_http` step, which its page reader and paginator use."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pipelines.fields import Texts
from pipelines.formats.options import Format, ReadOptions
from pipelines.steps.network.http_options import HttpStep


class _PaginationOptions(HttpStep):
    method: Literal["GET", "POST"] = "GET"
    """POST is for searches that take a `body`. Previews send it too, so it must change nothing."""
    format: Format | None = None
    """By default, what the server says that it sent, or else JSON."""
    paging: Literal["link", "cursor", "page", "offset", "none"] = "link"
    """`link` follows whatever the response says about more pages. `cursor`, `page` and `offset` set a parameter."""
    next_field: str | None = Field(None, min_length=1)
    """The response field or header with the cursor or the link, such as `meta.next_cursor`. Common ones are found."""
    page_parameter: str | None = Field(None, min_length=1)
    """The parameter for the cursor, the page's number or the offset. By default `cursor`, `page` or `offset`."""
    first_page: int | None = Field(None, ge=0)
    """The first page's number or offset. By default page 1 or offset 0."""
    ignore_fields: Texts = []
    """Response fields or headers that only look like pagination or an error, such as an estimated `meta.total`."""
    max_pages: int = Field(1000, ge=1, le=100_000)
    """Fail when there are more pages."""
    max_megabytes: int = Field(1000, ge=1, le=100_000)
    """Fail when all pages together are larger."""


class HttpReadOptions(ReadOptions, _PaginationOptions):
    def is_ignored(self, field_name: str) -> bool:
        return any(field_name.lower() == name.lower() for name in self.ignore_fields)

    @model_validator(mode="after")
    def _validate_pagination(self) -> Self:
        if self.paging == "cursor" and not self.next_field:
            raise ValueError("`paging: cursor` needs `next_field`.")
        if self.next_field and self.paging not in ("link", "cursor"):
            raise ValueError("`next_field` needs `paging` to be link or cursor.")
        if self.page_parameter and self.paging in ("link", "none"):
            raise ValueError("`page_parameter` needs `paging` to be cursor, page or offset.")
        if self.body is not None and self.method == "GET":
            raise ValueError("A `body` needs `method: POST`.")
        return self
