from typing import Literal, Self

from pydantic import Field, model_validator

from pipelines.formats.options import Format, ReadOptions
from pipelines.steps.context import StepContext
from pipelines.steps.network.http_options import HttpStep


class _Paged(HttpStep):
    method: Literal["GET", "POST"] = "GET"
    """POST is for searches that take a `body`. Previews send it too, so it must change nothing."""
    format: Format | None = None
    """By default, what the server says that it sent, or else JSON."""
    paging: Literal["link", "cursor", "page", "offset", "none"] = "link"
    """`link` follows links to the next page, if there are any. `cursor`, `page` and `offset` set a URL parameter."""
    next_field: str | None = Field(None, min_length=1)
    """Where the answer has the cursor or the link, such as `meta.next_cursor`. Usual links are found without it."""
    page_parameter: str | None = Field(None, min_length=1)
    """The URL parameter for the cursor, the page's number or the offset. By default `cursor`, `page` or `offset`."""
    first_page: int | None = Field(None, ge=0)
    """The first page's number or offset. By default page 1 or offset 0."""
    max_pages: int = Field(1000, ge=1, le=100_000)
    """Fail when there are more pages."""
    max_megabytes: int = Field(1000, ge=1, le=100_000)
    """Fail when all pages together are larger."""


class ReadHttp(ReadOptions, _Paged):
    """Read JSON or CSV from a web API, with all its pages."""

    label = "Read from an API"
    group = "Sources"
    is_source = True
    reads_current_table = False

    type: Literal["read_http"]

    @model_validator(mode="after")
    def _paging_is_complete(self) -> Self:
        if self.paging == "cursor" and not self.next_field:
            raise ValueError("Paging by cursor needs `next_field`.")
        if self.next_field and self.paging not in ("link", "cursor"):
            raise ValueError("`next_field` goes with paging by link or cursor.")
        if self.page_parameter and self.paging in ("link", "none"):
            raise ValueError("`page_parameter` goes with paging by cursor, page or offset.")
        if self.body is not None and self.method == "GET":
            raise ValueError("A `body` needs `method: POST`.")
        return self

    def run(self, ctx: StepContext) -> None:
        from pipelines.steps.network.pages import read

        read(ctx, self)
