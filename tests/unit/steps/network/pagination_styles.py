"""A simulated API for each of many pagination styles."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil

from tests.support.servers.web import Response

GRAPHQL_FIELDS = "{ nodes { id } pageInfo { hasNextPage endCursor } }"


@dataclass
class Slice:
    """The records of one page, and the values that a style may report about it."""

    rows: list
    start: int
    size: int
    total: int

    def __post_init__(self):
        self.end = self.start + len(self.rows)
        self.has_more = self.end < self.total
        self.number, self.page_count = self.start // self.size + 1, ceil(self.total / self.size)
        self.cursor = f"c{self.end}" if self.has_more else None
        self.url = f"/v2/deals?from={self.end}" if self.has_more else None


@dataclass
class Style:
    parameter: str  # the only one that the server reads
    build_body: Callable = lambda page: page.rows
    build_headers: Callable = lambda page: {}
    first_page: int | None = None  # set if `parameter` is a page number
    first_offset: int = 0
    options: dict = field(default_factory=dict)  # of the step

    def find_start(self, request, size):
        body = request.json if request.body else {}
        parameters = (body | body.get("variables", {})) if body else request.query
        value = parameters.get(self.parameter) or request.headers.get(self.parameter)
        if argument := re.search(r'after: "(\w+)"', body.get("query", "")):
            value = argument[1]
        if value is None:
            return 0
        number = int(re.search(r"\d+", json.dumps(value))[0])
        return number - self.first_offset if self.first_page is None else (number - self.first_page) * size

    def build_response(self, page):
        return Response(self.build_body(page), headers=self.build_headers(page))


def build_connection(page):
    page_info = {"hasNextPage": page.has_more, "endCursor": f"c{page.end}"}
    return {"data": {"shop": {"stars": {"count": 900}, "orders": {"nodes": page.rows, "pageInfo": page_info}}}}


def omit_null_values(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def post(body):
    return {"method": "POST", "body": body}


STYLES = {
    "link header": Style("from", build_headers=lambda p: {"Link": p.url and f'<{p.url}>; rel="next"'}),
    "next and count": Style("from", lambda p: {"count": p.total, "next": p.url, "previous": None, "results": p.rows}),
    "hal": Style("from", lambda p: {"_embedded": {"deals": p.rows}, "_links": {"next": p.url and {"href": p.url}}}),
    "link list": Style(
        "from", lambda p: {"deals": p.rows, "links": [{"rel": "next" if p.url else "self", "href": p.url}]}
    ),
    "odata 2": Style("from", lambda p: {"d": omit_null_values(results=p.rows, __next=p.url)}),
    "odata 4": Style("from", lambda p: omit_null_values(**{"value": p.rows, "@odata.nextLink": p.url})),
    "odata count": Style("$skip", lambda p: {"value": p.rows, "@odata.count": p.total}),
    "next_page_uri": Style("from", lambda p: {"messages": p.rows, "page": p.number - 1, "next_page_uri": p.url}),
    "done": Style("from", lambda p: omit_null_values(records=p.rows, done=not p.has_more, nextRecordsUrl=p.url)),
    "link and cursors": Style(
        "from",
        lambda p: (
            {"data": p.rows, "paging": omit_null_values(cursors={"after": f"c{p.end}"}, next=p.url)}
            if p.start or p.url
            else {"data": p.rows}
        ),
    ),
    "nextPageToken": Style("pageToken", lambda p: omit_null_values(files=p.rows, nextPageToken=p.cursor)),
    "next_cursor": Style("cursor", lambda p: {"ok": True, "members": p.rows, "meta": {"next_cursor": p.cursor or ""}}),
    "start_cursor in the body": Style(
        "start_cursor", lambda p: {"results": p.rows, "next_cursor": p.cursor, "has_more": p.has_more}, options=post({})
    ),
    "next.after": Style(
        "after", lambda p: omit_null_values(results=p.rows, paging=p.cursor and {"next": {"after": p.cursor}})
    ),
    "after": Style("after", lambda p: {"data": {"children": p.rows, "after": p.cursor}}),
    "opaque offset": Style("offset", lambda p: omit_null_values(records=p.rows, offset=p.cursor)),
    "continuationToken": Style("continuationToken", lambda p: {"items": p.rows, "continuationToken": p.cursor}),
    "continue": Style("continue", lambda p: {"items": p.rows, "metadata": {"continue": p.cursor or ""}}),
    "NextToken": Style("NextToken", lambda p: omit_null_values(Deals=p.rows, NextToken=p.cursor), options=post({})),
    "LastEvaluatedKey": Style(
        "ExclusiveStartKey",
        lambda p: omit_null_values(Items=p.rows, Count=len(p.rows), LastEvaluatedKey=p.cursor and {"k": p.cursor}),
        options=post({}),
    ),
    "continuation header": Style("x-ms-continuation", build_headers=lambda p: {"x-ms-continuation": p.cursor}),
    "header to query": Style("continuationToken", build_headers=lambda p: {"x-ms-continuationtoken": p.cursor}),
    "next page header": Style(
        "page", build_headers=lambda p: {"X-Next-Page": p.number + 1 if p.url else ""}, first_page=1
    ),
    "has_more": Style("starting_after", lambda p: {"object": "list", "data": p.rows, "has_more": p.has_more}),
    "more": Style("offset", lambda p: {"deals": p.rows, "more": p.has_more}),
    "nested flag": Style(
        "start",
        lambda p: {"data": p.rows, "extra": {"pagination": {"start": p.start, "more_items_in_collection": p.has_more}}},
    ),
    "startAt": Style(
        "startAt", lambda p: {"startAt": p.start, "maxResults": p.size, "total": p.total, "issues": p.rows}
    ),
    "startIndex": Style(
        "startIndex",
        lambda p: {"startIndex": p.start + 1, "totalResults": p.total, "Resources": p.rows},
        first_offset=1,
    ),
    "total": Style("skip", lambda p: {"deals": p.rows, "total": p.total}),
    "total of a name": Style("page", lambda p: {"deals": p.rows, "total_deals": p.total}, first_page=1),
    "total header": Style("page", build_headers=lambda p: {"X-Total-Count": p.total}, first_page=1),
    "content range": Style("offset", build_headers=lambda p: {"Content-Range": f"{p.start}-{p.end - 1}/{p.total}"}),
    "page count header": Style("page", build_headers=lambda p: {"X-WP-TotalPages": p.page_count}, first_page=1),
    "pages": Style("page", lambda p: {"deals": p.rows, "page": p.number, "pages": p.page_count}, first_page=1),
    "last_page from 0": Style(
        "page", lambda p: {"data": p.rows, "current_page": p.number - 1, "last_page": p.page_count - 1}, first_page=0
    ),
    "number from 0": Style(
        "page",
        lambda p: {"content": p.rows, "number": p.number - 1, "totalPages": p.page_count, "last": not p.has_more},
        first_page=0,
    ),
    "limit only": Style("offset", lambda p: {"data": p.rows, "offset": p.start, "limit": p.size}),
    "graphql variable": Style(
        "c",
        build_connection,
        options=post({"query": f"query($c: String) {{ shop {{ orders(after: $c) {GRAPHQL_FIELDS} }} }}"}),
    ),
    "graphql argument": Style(
        "unused", build_connection, options=post({"query": f"{{ shop {{ orders(first: 9) {GRAPHQL_FIELDS} }} }}"})
    ),
    "csv": Style(
        "offset",
        lambda p: "id\n" + "".join(f"{row['id']}\n" for row in p.rows),
        lambda p: {"Content-Type": "text/csv", "X-Total-Count": p.total},
    ),
}
