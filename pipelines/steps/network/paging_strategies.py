"""Derives the ways to request the next page, from the step's options or from the first response."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pipelines.steps.network.page_content import KeyPath, MetadataField, normalize_key
from pipelines.steps.network.page_request import Location, PageRequest
from pipelines.steps.network.page_signals import PageSignals
from pipelines.steps.network.read_options import HttpReadOptions

MAX_STRATEGIES = 10
# By a substring of the response field's normalized key: other names of the request parameter that takes its value.
_PARAMETER_SYNONYMS = {
    "lastevaluatedkey": ["ExclusiveStartKey"],
    "continuation": ["continuationToken"],
    "token": ["page_token", "pagination_token", "cursor"],
    "cursor": ["cursor", "after", "start_cursor", "page[after]"],
    "next": ["cursor", "after", "page", "offset", "start"],
}


@dataclass(frozen=True)
class Strategy:
    kind: Literal["link", "cursor", "last_id", "page", "offset"]
    parameter: str = ""
    location: Location = "query"
    field_path: KeyPath = ()  # for `cursor`: the metadata field that has the value
    start: int = 0  # for `page` and `offset`: the value for the first page
    is_guess: bool = False  # if True, an empty second page means that the server misinterprets `parameter`
    must_repeat: bool = False  # if True, it only verifies that `page=1` is the first page


def create_configured_strategy(step: HttpReadOptions, request: PageRequest) -> Strategy | None:
    """Return None if the options leave the strategy to the response."""
    if step.paging == "link" or step.paging == "none":
        return Strategy("link") if step.next_field else None
    parameter = step.page_parameter or step.paging
    start = int(step.paging == "page") if step.first_page is None else step.first_page
    return Strategy(step.paging, parameter, request.find_location(parameter) or "query", start=start)


def infer_strategies(signals: PageSignals, request: PageRequest) -> list[Strategy]:
    """List the strategies to try, the most likely first. A server that ignores one repeats the first page."""
    if signals.links:
        return [Strategy("link")]
    strategies: dict[tuple[str, Location, bool], Strategy] = {}
    locations: list[Location]
    for strategy in [*_infer_cursor_strategies(signals, request), *_infer_counting_strategies(signals)]:
        if strategy.location != "query":
            locations = [strategy.location]
        elif location := request.find_location(strategy.parameter):
            locations = [location]
        elif request.graphql_query:
            locations = []
        else:
            locations = ["query"] if request.body is None else ["body", "query"]
        for location in locations:
            key = (strategy.parameter, location, strategy.must_repeat)
            strategies.setdefault(key, replace(strategy, location=location))
    return list(strategies.values())[:MAX_STRATEGIES]


def _infer_cursor_strategies(signals: PageSignals, request: PageRequest) -> Iterator[Strategy]:
    if not (fields := signals.cursors + signals.possible_cursors):
        return
    field = fields[0]
    if isinstance(field.value, dict) and normalize_key(field.path[-1]) != "lastevaluatedkey":
        # Sending only a part of a composite cursor could skip records.
        children = [child for child in fields if child.path[:-1] == field.path]
        children = [child for child in children if child.path[-1] not in ("page", "per_page")] or children
        if len(children) != 1:
            return
        field = children[0]
    if field.path[2:] and (graphql_parameter := request.find_graphql_parameter(field.path[-3])):
        yield Strategy("cursor", *graphql_parameter, field.path)
    is_header_echoed = field.is_header and not field.path[1:] and "next" not in field.path[0]
    if is_header_echoed:
        yield Strategy("cursor", field.path[0], "header", field.path)
    for index, name in enumerate(_list_parameter_names(field)):
        yield Strategy("cursor", name, field_path=field.path, is_guess=index > 0)


def _list_parameter_names(field: MetadataField) -> list[str]:
    """`nextPageToken` is usually sent as `pageToken`, and `continuationToken` under its own name."""
    key = field.path[-1].lstrip("_@")
    if field.is_header:
        key = re.sub(r"^x-|^.*(?=next|continuation|locator)", "", key).replace("-", "_")
    stem = re.sub(r"(?i)^next[_-]?|[_-]?number$", "", key)
    stem = stem[:1].lower() + stem[1:] if key[:1].islower() else stem
    names = ["after"] if normalize_key(key) == "endcursor" else []
    names += [name for name in (stem, key) if normalize_key(name) not in ("", "token", "next", "endcursor")]
    synonyms = next((names for text, names in _PARAMETER_SYNONYMS.items() if text in normalize_key(key)), [])
    return synonyms if isinstance(field.value, dict) else [*names, *synonyms]


def _infer_counting_strategies(signals: PageSignals) -> Iterator[Strategy]:
    echoes: dict[Literal["offset", "page"], MetadataField | None] = {"offset": signals.offset, "page": signals.page}
    positions = {kind: find_start_position(signals, kind) for kind in echoes}
    for kind, echo in echoes.items():
        if position := positions[kind]:
            name = position.path[-1]
            if position is echo and (echo.is_header or normalize_key(name) in ("currentpage", "number")):
                name = kind
            for parameter in (name, kind):
                yield Strategy(kind, parameter, start=position.value, is_guess=True)
    if signals.cursors or signals.possible_cursors or signals.page or signals.offset or any(positions.values()):
        return
    if signals.find_more_flag() and signals.content.record_ids:
        yield Strategy("last_id", "starting_after", is_guess=True)
        if any(field.path[-1] == "last_id" for field in signals.content.body_fields):
            yield Strategy("last_id", "after", is_guess=True)
    # Page 2 is the third page if the server counts from 0. A total, a page count or `must_repeat` reveals that.
    if signals.page_count:
        yield Strategy("page", "page", start=1, is_guess=True)
    yield Strategy("offset", "offset", is_guess=True)
    has_total = signals.total and signals.total.value > signals.content.record_count
    if not (has_total or signals.page_count):
        yield Strategy("page", "page", start=0, is_guess=True, must_repeat=True)
    yield Strategy("page", "page", start=1, is_guess=True)
    if not has_total:
        yield Strategy("offset", "$offset", is_guess=True)
    yield Strategy("offset", "$skip" if signals.total and "odata" in signals.total.label else "skip", is_guess=True)
    if has_total:  # only the total can show that these are offsets, and not filters
        yield from (Strategy("offset", name, is_guess=True) for name in ("start", "startIndex", "from"))


def find_start_position(signals: PageSignals, kind: str) -> MetadataField | None:
    """Return the page number or offset of the first response, from the request or else from its echo."""
    parameter, echo = signals.find_request_parameter(kind), signals.page if kind == "page" else signals.offset
    # A `start` or `from` over 1 may be a filter, such as a Unix time.
    if parameter and (parameter.value <= 1 or normalize_key(parameter.path[-1]) not in ("start", "from")):
        return parameter
    return echo if echo and echo.value <= 1 else None
