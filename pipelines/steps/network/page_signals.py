"""Classifies the metadata of a page by what it says about further pages."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import combinations
from typing import Any

from pipelines.steps.network.field_roles import match_header_role, match_role
from pipelines.steps.network.page_content import ID_KEYS, KeyPath, MetadataField, PageContent, normalize_key

_LINK_KEY = re.compile("link|url|uri|href|path$")
_PAGINATION_CONTAINER = re.compile(
    r".*(?:pag[ei]|meta|cursor|link).*|(?:result|search)?info(?:rmation)?|additionaldata|summary|stats|result"
)
_PAGINATION_PARENTS = (("pagination",), ("paging",))
_PAGE_PARAMETER = re.compile(r"[?&]page(?:\[number\]|%5Bnumber%5D)?=(\d+)(?:&|$)")
_UNRELATED_KEY = re.compile(r"rate.?limit|quota|throttl|^(?:usage|cost|_?shards|facets?|aggregations|fields|prev.*)$")
_AMOUNT_KEY = re.compile(r"currency.*|subtotal|tax(?:es)?|vat|discount")
_IDENTIFIER_KEY = re.compile(r"(?i:^|.*[_-])(?i:id|index|number|position|rank|n|no)|.*[a-z]Id")
# The usual default and maximum page sizes of APIs that do not report theirs.
_COMMON_PAGE_SIZES = {20, 25, 30, 50, 100, 200, 250, 300, 500, 1000, 2000, 2500, 5000, 10_000}
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class PageSignals:
    def __init__(
        self, content: PageContent, request_parameters: dict[str, Any], known_total: MetadataField | None
    ) -> None:
        """`known_total` is the total that earlier pages have declared."""
        self.content, self.request_parameters = content, request_parameters
        self._fields_by_role: dict[str, list[MetadataField]] = defaultdict(list)
        self._key_aliases = _build_key_aliases(
            (*(content.records_path or ())[-1:], content.page.url.path.rstrip("/").rpartition("/")[2])
        )
        if "last" in request_parameters:  # a GraphQL connection that is read from its end
            self._key_aliases = self._key_aliases | {"haspreviouspage": "hasmore"}
        is_envelope = content.is_json and (not content.is_single_record or _contains_collection(content.envelope))
        for field in content.list_header_fields() + (content.body_fields if is_envelope else []):
            if page_number := _extract_last_page_number(field):
                self._fields_by_role["page_count"].append(page_number)
            elif (role := self._get_role(field)) and not self._is_unrelated(field):
                self._fields_by_role[role].append(field)
        for fields in self._fields_by_role.values():
            fields.sort(key=lambda field: not self._is_near_records(field))
        next_fields = [field for field in self._fields_by_role["next"] if _has_position(field.value)]
        self.links = [field for field in next_fields if _is_link(field)]
        self.links.sort(key=lambda field: not (field.is_header or field.value.startswith("http")))
        self.cursors = [field for field in next_fields if not _is_link(field)]
        sent_values = {
            str(value)
            for name, value in request_parameters.items()
            if match_role(normalize_key(name)) == "cursor" or name == "offset"
        }
        self.possible_cursors = [
            field
            for field in self._fields_by_role["cursor"]
            if _has_position(field.value) and str(field.value) not in sent_values
        ]
        self.page, self.offset = self._find_integer("page"), self._find_integer("offset")
        self.page_count = self._find_integer("page_count")
        # `size` is also a common name for the number of records on this page.
        page_sizes = sorted(self._list_integers("page_size"), key=lambda field: field.path[-1] == "size")
        self.page_size = next((field for field in page_sizes if self.page or field.path[-1] != "size"), None)
        self.total = self._find_integer("total") or self._find_possible_total(known_total)

    def find_more_flag(self) -> MetadataField | None:
        """Return a flag or a count of remaining records that says that records are missing."""
        remaining = self._find_integer("remaining")
        flags = self._list_flags(("has_more", "is_truncated"), True)
        flags += filter(self._is_near_records, self._list_flags(("is_last", "is_complete"), False))
        return next(iter(flags), remaining if remaining and remaining.value else None)

    def has_end_flag(self) -> bool:
        flags = self._list_flags(("has_more",), False) + self._list_flags(("is_last",), True)
        return any(map(self._is_near_records, flags))

    def has_null_next_field(self) -> bool:
        fields = self._fields_by_role["next"]
        return bool(fields) and not (self.links or self.cursors) and any(map(self._is_near_records, fields))

    def is_page_full(self) -> bool:
        page_size = self.page_size or self.find_request_parameter("page_size")
        return bool(page_size and 0 < page_size.value == self.content.record_count)

    def has_common_page_size(self) -> bool:
        content = self.content
        return not self.page_size and content.can_inspect_records() and content.record_count in _COMMON_PAGE_SIZES

    def find_request_parameter(self, role: str) -> MetadataField | None:
        """Return the integer parameter of the request that has `role`."""
        for name, value in self.request_parameters.items():
            key = normalize_key(name).replace("pageoffset", "offset")
            if key != "number" and match_role(key) == role and (number := _parse_integer(value)) is not None:
                return MetadataField((name,), number)
        return None

    def _get_role(self, field: MetadataField) -> str | None:
        if field.is_header:
            return match_header_role(field.path[-1])
        key, value = normalize_key(field.path[-1]), field.value
        parent_role = match_role(normalize_key(field.path[-2])) if field.path[1:] else None
        if parent_role == "next" and key not in ("rel", "relation", "method", "title", "type", "limit"):
            return "next"  # such as `next.href` or `next.after`
        if parent_role == "possible_total" and key == "value":
            return "total"
        if field.path[-2:-1] in _PAGINATION_PARENTS:
            key = "totalitems" if key.startswith("total") and not match_role(key) else key
            key = "cursor" if key in ("token", "key") else key
        key = self._key_aliases.get(key, key)
        role = match_role(key)
        if isinstance(value, bool):
            return {"next": "has_more", "page_count": "is_last"}.get(role or "", role)
        if role == "offset" and key == "offset" and isinstance(value, str) and not value.isdecimal():
            return "cursor"
        if role == "has_more" and _is_link(field):
            return "next"
        if role == "has_more" and _parse_integer(value):
            return "remaining"
        return None if role == "is_last" and value not in ("true", "false") else role

    def _is_unrelated(self, field: MetadataField) -> bool:
        path = _remove_common_prefix(field.path, self.content.records_path or ())
        return any(_UNRELATED_KEY.search(key.lower()) for key in path)

    def _is_near_records(self, field: MetadataField) -> bool:
        """Whether `field` is beside the records, above them, or in a pagination object at one of those levels."""
        if field.is_header or field.path[-2:-1] in _PAGINATION_PARENTS:
            return True
        return all(
            _PAGINATION_CONTAINER.fullmatch(normalize_key(key)) or key in ("total", "0")
            for key in _remove_common_prefix(field.path[:-1], self.content.records_path or ())
        )

    def _list_flags(self, roles: Collection[str], expected: bool) -> list[MetadataField]:
        fields = (field for role in roles for field in self._fields_by_role[role])
        return [field for field in fields if _BOOLEANS.get(str(field.value).lower()) is expected]

    def _list_integers(self, role: str) -> list[MetadataField]:
        fields = [
            field._replace(value=number)
            for field in self._fields_by_role[role]
            if (number := _parse_integer(field.value)) is not None
            and (normalize_key(field.path[-1]) != "number" or self._fields_by_role["page_count"])
        ]
        near_fields = list(filter(self._is_near_records, fields))
        if near_fields or role in ("total", "page_count", "remaining"):
            return near_fields or fields
        # An object with both an offset and a page size is about pagination, wherever it is.
        offsets, sizes = ({field.path[:-1] for field in self._fields_by_role[key]} for key in ("offset", "page_size"))
        return [field for field in fields if field.path[:-1] in offsets & sizes]

    def _find_integer(self, role: str) -> MetadataField | None:
        return next(iter(self._list_integers(role)), None)

    def _find_possible_total(self, known_total: MetadataField | None) -> MetadataField | None:
        """`total` or `count` is the number of records, unless the response shows that it is a sum of values."""
        fields = self._list_integers("possible_total")
        if not self.offset:
            fields = [field for field in fields if field.is_header or field == known_total or not self._is_sum(field)]
        else:  # beside an offset and a `total`, `count` is the page size
            fields = [field for field in fields if field.path[-1] == "total"] or fields
        return max(fields, key=lambda field: field.value, default=None)

    def _is_sum(self, total: MetadataField) -> bool:
        if total.path[1:] and "pag" in total.path[-2].lower():
            return False
        sibling_keys = (field.path[-1] for field in self.content.body_fields if field.path[:-1] == total.path[:-1])
        if normalize_key(total.path[-1]) == "total" and any(
            _AMOUNT_KEY.fullmatch(normalize_key(key)) for key in sibling_keys
        ):
            return True
        if self.content.is_single_record or total.value <= self.content.record_count:
            return False
        columns = _extract_numeric_columns(self.content.records)
        products = ([a * b for a, b in zip(*pair, strict=True)] for pair in combinations(columns[:10], 2))
        return any(sum(column) == total.value for group in (columns, products) for column in group)


@lru_cache(maxsize=256)
def _build_key_aliases(resource_names: tuple[str, ...]) -> dict[str, str]:
    """For the resource `orders`, `total_orders` and `order_count` are equivalent to `total_items` and `item_count`."""
    return {
        template.format(form): template.format("items")
        for name in filter(None, map(normalize_key, resource_names))
        for template, form in (
            ("total{}", name),
            ("num{}", name),
            ("more{}", name),
            ("{}count", name),
            ("{}count", name[:-1]),
        )
        if name.endswith("s") and not match_role(template.format(form))
    }


def _extract_last_page_number(field: MetadataField) -> MetadataField | None:
    """Convert a link to the last page into that page's number."""
    if field.path[-1] in ("last", "last-url") and (match := _PAGE_PARAMETER.search(str(field.value))):
        return field._replace(path=(*field.path[:-1], "last_page"), value=match[1])
    return None


def _contains_collection(document: dict[str, Any]) -> bool:
    """Whether an object without a list of objects may still be an envelope, such as around a list of ids."""
    has_id = any(key in document for key in ID_KEYS)
    return not has_id and any(isinstance(value, dict | list) for value in document.values())


def _has_position(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_position, value.values()))
    return bool(value) and str(value).lower() not in ("0", "-1", "null", "none", "false")


def _is_link(field: MetadataField) -> bool:
    if not isinstance(field.value, str):
        return False
    key = normalize_key(field.path[-1])
    if field.value.startswith(("http://", "https://", "?")) or _LINK_KEY.search(key):
        return True
    return not re.search("cursor|token|continu", key) and bool(re.match(r"/|[\w./-]+\?[^=]+=", field.value))


def _parse_integer(value: Any) -> int | None:
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,18}", str(value)) else None


def _remove_common_prefix(path: KeyPath, other_path: KeyPath) -> KeyPath:
    while path and path[:1] == other_path[:1]:
        path, other_path = path[1:], other_path[1:]
    return path


def _extract_numeric_columns(records: list[Any]) -> list[list[Decimal]]:
    columns = []
    for key in records[0] if records and isinstance(records[0], dict) else ():
        if not _IDENTIFIER_KEY.fullmatch(key):
            with suppress(ArithmeticError, LookupError, TypeError, ValueError):
                column = [Decimal(record[key] or 0) for record in records]
                if all(number.is_finite() and abs(number.adjusted()) < 100 for number in column):
                    columns.append(column)
    return columns
