"""Keyset pagination for the web pages and the API. The cost of a page is independent of its offset, with no COUNT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.core import signing
from django.db.models import F, QuerySet
from django.db.models.fields.tuple_lookups import Tuple, TupleGreaterThan, TupleLessThan

from pipelines.errors import InvalidInputError

PAGE_SIZE = 50
INVALID_CURSOR_MESSAGE = "Invalid pagination cursor in parameter `after`. Start again from the first page."


@dataclass
class Page:
    rows: list[Any]
    after: str  # the cursor of the next page; empty on the last page
    is_first: bool

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def paginate_queryset(queryset: QuerySet[Any], cursor: str, ordering: Sequence[str], size: int) -> Page:
    """Return the `size` rows after `cursor`, which is empty for the first page.

    `ordering` must be unique, non-null and in a single direction, such as ("name", "pk"). If empty, it is ("-pk",).
    """
    ordering = tuple(ordering) or ("-pk",)
    field_names = [name.lstrip("-") for name in ordering]
    signer = signing.Signer(salt=f"{queryset.model.__name__} {ordering}")
    if cursor:
        try:
            key_values = signer.unsign_object(cursor)
        except signing.BadSignature:
            raise InvalidInputError(INVALID_CURSOR_MESSAGE, "after") from None
        lookup = TupleLessThan if ordering[0].startswith("-") else TupleGreaterThan
        queryset = queryset.filter(lookup(Tuple(*map(F, field_names)), key_values))
    keys = {f"key_{index}": F(name) for index, name in enumerate(field_names)}
    rows = list(queryset.annotate(**keys).order_by(*ordering)[: size + 1])
    next_cursor = signer.sign_object([str(getattr(rows[size - 1], key)) for key in keys]) if len(rows) > size else ""
    return Page(rows[:size], next_cursor, not cursor)
