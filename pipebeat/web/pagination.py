"""Keyset paging: a page costs the same however deep it lies, and nothing is counted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.core import signing
from django.db.models import F, QuerySet
from django.db.models.fields.tuple_lookups import Tuple, TupleGreaterThan, TupleLessThan
from django.http import HttpRequest

from pipelines.errors import InvalidInputError

PAGE_SIZE = 50


@dataclass
class Page:
    rows: list[Any]
    after: str  # the cursor of the next page, if there is one
    is_first: bool

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def paginate_request(request: HttpRequest, rows: QuerySet[Any], *order: str, size: int = PAGE_SIZE) -> Page:
    """`order` is unique, has no nulls and goes all one way, as in ("name", "pk"). Show the links with `{% pager %}`."""
    order = order or ("-pk",)
    names = [name.lstrip("-") for name in order]
    signer = signing.Signer(salt=f"{rows.model.__name__} {order}")
    if cursor := request.GET.get("after"):
        try:
            values = signer.unsign_object(cursor)
        except signing.BadSignature:
            raise InvalidInputError("This link to a page is damaged. Open the list again.") from None
        beyond = TupleLessThan if order[0].startswith("-") else TupleGreaterThan
        rows = rows.filter(beyond(Tuple(*map(F, names)), values))
    keys = {f"key_{position}": F(name) for position, name in enumerate(names)}
    found = list(rows.annotate(**keys).order_by(*order)[: size + 1])
    after = signer.sign_object([str(getattr(found[size - 1], key)) for key in keys]) if len(found) > size else ""
    return Page(found[:size], after, not cursor)
