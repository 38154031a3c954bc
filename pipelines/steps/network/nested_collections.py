"""Detects a paginated list inside a record, such as the lines of an invoice, of which the page has only a part."""

import re
from collections.abc import Iterator
from typing import Any

from pipelines.errors import StepError
from pipelines.steps.network.field_roles import match_role
from pipelines.steps.network.page_content import MAX_DEPTH, RECORD_KEYS, KeyPath, PageContent, normalize_key

_PAGINATION_KEY = re.compile(r"pag(?:ing|ination|e_?info)|meta|_?links", re.IGNORECASE)
_KEY_FRAGMENTS = (b"next", b"more", b"total", b"cursor")  # each sign of more items has one in its key
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")
_ODATA_LINK_SUFFIX = "@odata.nextLink"


def check_nested_collections(content: PageContent) -> None:
    if not (content.is_json and content.can_inspect_records()):
        return
    # These substring tests avoid the traversal of most pages.
    body = content.page.file.read_bytes()
    has_nested_list = len(_LIST_OF_OBJECTS.findall(body)) > (0 if content.is_single_record else 1)
    if not (has_nested_list and any(map(body.lower().__contains__, _KEY_FRAGMENTS))):
        return
    for path, sign in _iter_partial_collections(content.records, ()):
        if not any(content.step.is_ignored(".".join(path[:end])) for end in range(1, len(path) + 1)):
            label = ".".join(path)
            raise StepError(
                f"A record on page {content.page.number} has only a part of its list {label}, as {sign} shows. "
                "Request more of its items, or read them in another step. "
                f"To accept the partial list, add {label} to `ignore_fields`."
            )


def _iter_partial_collections(objects: list[Any], path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path of each partial list in `objects`, with the key that shows that it is partial."""
    for parent in objects:
        if type(parent) is not dict or len(path) > MAX_DEPTH:
            continue
        for key, value in parent.items():
            if type(value) is dict:
                yield from _iter_partial_collections([value], (*path, key))
            elif type(value) is list and value and type(value[0]) is dict:
                if parent.get(key + _ODATA_LINK_SUFFIX):
                    yield (*path, key), key + _ODATA_LINK_SUFFIX
                # The fields of the record itself are data.
                elif path and (sign := _find_sign_of_more(parent, key)):
                    yield path, sign
                yield from _iter_partial_collections(value, (*path, key))


def _find_sign_of_more(collection: dict[str, Any], list_key: str) -> str | None:
    fields = dict(collection)
    for key, value in collection.items():
        if isinstance(value, dict) and _PAGINATION_KEY.fullmatch(key):
            fields |= value
    keys_by_role = {match_role(normalize_key(key)): key for key in fields}
    if flag_key := keys_by_role.get("has_more"):
        return flag_key if fields[flag_key] is True else None
    # An object with an id is an entity, such as an order with a `total`, and not a collection.
    if "id" in collection or not (list_key in RECORD_KEYS or keys_by_role.keys() >= {"offset", "page_size"}):
        return None
    total_key = keys_by_role.get("total") or ("page_size" in keys_by_role and keys_by_role.get("possible_total"))
    if total_key and type(total := fields[total_key]) is int:
        return total_key if total > len(collection[list_key]) else None
    position_key = keys_by_role.get("next") or keys_by_role.get("cursor")
    return position_key if position_key and isinstance(fields[position_key], str) and fields[position_key] else None
