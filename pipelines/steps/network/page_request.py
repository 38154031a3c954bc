"""The request for one page. A pagination parameter goes into its URL, JSON body, GraphQL query or headers."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import httpx

from pipelines.connectors.http.client import HttpRequest, merge_query
from pipelines.errors import StepError

Location = Literal["query", "body", "variables", "argument", "header"]


@dataclass(frozen=True)
class PageRequest:
    url: httpx.URL
    request: HttpRequest

    @cached_property
    def body(self) -> dict[str, Any] | None:
        """The JSON body, if it is an object."""
        body = json.loads(self.request.body) if isinstance(self.request.body, bytes) else None
        return body if isinstance(body, dict) else None

    @cached_property
    def graphql_query(self) -> str:
        query = (self.body or self.url.params).get("query")
        return query if isinstance(query, str) and re.match(r"\s*(query\b[^{]*\{|\{\s*\w|#|fragment\b)", query) else ""

    @cached_property
    def variables(self) -> dict[str, Any]:
        variables = (self.body or self.url.params).get("variables") if self.graphql_query else None
        if isinstance(variables, str):
            with suppress(ValueError):
                variables = json.loads(variables)
        return variables if isinstance(variables, dict) else {}

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """A GraphQL argument such as `first: 100` is included as `limit`, and `last` also under its own name."""
        parameters = dict(self.url.params) | (self.body or {}) | self.variables
        if match := re.search(r"(?<!\$)\b(first|last|limit)\s*:\s*(?:\$(\w+)|(\d+))", self.graphql_query):
            parameters |= dict.fromkeys(("limit", match[1]), match[3] or self.variables.get(match[2]))
        return parameters

    def find_location(self, name: str) -> Location | None:
        """Return where the request already has the parameter `name`, or declares it as a GraphQL variable."""
        if re.search(rf"\${re.escape(name)}\s*:", self.graphql_query):
            return "variables"
        if name in self.url.params:
            return "query"
        return "body" if name in (self.body or {}) else None

    def find_graphql_parameter(self, field_name: str) -> tuple[str, Location] | None:
        """Return the name and location for the `after` cursor of the GraphQL field `field_name`."""
        if len(matches := self._match_graphql_field(field_name)) != 1 or "last" in self.parameters:
            return None
        if variable := re.search(r"\bafter\s*:\s*\$(\w+)", matches[0]["arguments"] or ""):
            return variable[1], "variables"
        return field_name, "argument"

    def with_parameter(self, name: str, location: Location, value: Any) -> Self:
        if location == "header":
            if not (str(value).isascii() and str(value).isprintable()):
                raise StepError(f"The cursor for the header {name} is not printable ASCII.")
            headers = {**self.request.headers, name.lower(): str(value)}
            return replace(self, request=replace(self.request, headers=headers))
        if location == "variables":
            name, value = "variables", self.variables | {name: value}
        elif location == "argument":
            (match,) = self._match_graphql_field(name)
            other_arguments = re.sub(r'\bafter\s*:\s*(null|"[^"]*")', "", match["arguments"] or "")
            field = f"{match['field']}(after: {json.dumps(value)} {other_arguments}) {{"
            name, value = "query", self.graphql_query[: match.start()] + field + self.graphql_query[match.end() :]
        if location == "query" or self.body is None:
            text = json.dumps(value) if isinstance(value, dict | list) else str(value)
            return replace(self, url=merge_query(self.url, {name: text}))
        return replace(self, request=replace(self.request, body=json.dumps(self.body | {name: value}).encode()))

    def _match_graphql_field(self, name: str) -> list[re.Match[str]]:
        # `name` may be an alias, as in `name: orders(first: 10) {`.
        pattern = rf"(?<![\w$])(?P<field>{re.escape(name)}(?:\s*:\s*\w+)?)\s*(?:\((?P<arguments>[^()]*)\))?\s*\{{"
        operation_start = self.graphql_query.find("{")
        return list(re.compile(pattern).finditer(self.graphql_query, operation_start))
