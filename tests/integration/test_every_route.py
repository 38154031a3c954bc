"""Requests every page and API endpoint, with every HTTP method, at every access level.

A route that has no mutation in routes.py is requested too, and must change nothing.
"""

import html
import json
from datetime import timedelta
from http.cookies import SimpleCookie
from io import BytesIO

import pytest
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from pipebeat.accounts.models import Token
from tests.integration.api.client import ROOT, ApiClient
from tests.integration.routes import (
    AccessLevel,
    build_api_mutations,
    build_page_mutations,
    get_path_arguments,
    iter_routes,
)
from tests.support.team import ADMINISTRATORS_ONLY, PRIVATE, Team

METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
PUBLIC_ROUTES = {"login", "/docs", "/openapi.json"}
TRIGGER = "POST /pipelines/{project}/{name}/runs"


class Upload(BytesIO):
    name = "new.csv"

    def read(self):
        return b"id\n1\n"


class ChangeDetector:
    """Detects whether a request changed the database or the project's files, and rolls the change back."""

    def __init__(self, directory):
        tables = [name for name in connection.introspection.table_names() if name != "django_session"]
        self.contents_sql = " UNION ALL ".join(f"SELECT '{name}', md5(t::text) FROM {name} t" for name in tables)
        self.write_count_sql = self._fetch_rows(
            """SELECT 'SELECT ' || string_agg(format('pg_stat_get_xact_tuples_%s(%s)', verb, relid), ' + ')
               FROM pg_stat_user_tables, unnest('{inserted,updated,deleted}'::text[]) verb"""
        ).pop()[0]
        self.directory, self.savepoint = directory, transaction.savepoint()
        self.rows, self.write_count, self.files = (
            self._fetch_rows(self.contents_sql),
            self._fetch_rows(self.write_count_sql),
            self._read_files(),
        )

    def roll_back_changes(self):
        changed_tables = set()
        if self._fetch_rows(self.write_count_sql) != self.write_count:  # far cheaper than comparing the rows
            changed_tables = {table for table, _ in self._fetch_rows(self.contents_sql) ^ self.rows}
            transaction.savepoint_rollback(self.savepoint)
            self.write_count = self._fetch_rows(self.write_count_sql)
        if (files := self._read_files()) != self.files:
            changed_tables.add("files")
            for path in files:
                path.unlink()
            for path, content in self.files.items():
                path.write_bytes(content)
        return changed_tables

    def _fetch_rows(self, query):
        with connection.cursor() as cursor:
            cursor.execute(query)
            return set(cursor.fetchall())

    def _read_files(self):
        return {path: path.read_bytes() for path in self.directory.iterdir()}


class UserSession:
    """A client with the login session and API token, if any, of one access level."""

    def __init__(self, team, access_level):
        self.access_level, self.client = access_level, Client(raise_request_exception=False)
        if actor := team.actors.get(access_level.name):
            self.client = ApiClient(actor).client
            self.client.raise_request_exception = False
            self.client.force_login(actor.user)
        elif access_level == AccessLevel.limited:
            self.client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {team.limited_secret}"
        self.cookies = self.client.cookies.output(header="")

    def send_request(self, method, path, body):
        self.client.cookies = SimpleCookie(self.cookies)
        if path.startswith(ROOT):
            return self.client.generic(method, path, "" if body is None else json.dumps(body), "application/json")
        return self.client.post(path, body) if method == "POST" else self.client.generic(method, path)


def send_as_each_user(sessions, method, path, body):
    """Yield each session and its response. Stop early if the lowest and highest access levels both get 405."""
    if method == "HEAD":  # HEAD runs the GET view, and rendering dominates the test's duration
        sessions = [session for session in sessions if session.access_level <= AccessLevel.non_member]
    statuses = []
    for session in (sessions[0], *sessions[:0:-1]):
        yield session, (response := session.send_request(method, path, body))
        statuses.append(response.status_code)
        if statuses == [405, 405]:
            return


def get_response_text(response):
    """Return the body, the headers and the queued flash messages."""
    body = b"".join(response).decode(errors="replace")
    messages = getattr(response.wsgi_request, "_messages", None)
    return html.unescape(" ".join([body, *response.headers.values(), *map(str, messages or ())]))


def find_violations(session, route, endpoint, min_level, request_text, response, changed_tables):
    access_level, text = session.access_level, get_response_text(response)
    may_change = min_level is not None and (
        access_level >= min_level or (access_level, endpoint) == (AccessLevel.limited, TRIGGER)
    )
    if response.status_code >= 500:
        yield f"got {response.status_code}"
    if changed_tables and not may_change:
        yield f"changed {sorted(changed_tables)}"
    if access_level == min_level and not changed_tables:
        yield f"changed nothing ({response.status_code}), so the request proves nothing about the others"
    if (
        access_level < AccessLevel.non_member
        and response.status_code < 300
        and route not in PUBLIC_ROUTES
        and not may_change
    ):
        yield "was not rejected"
    forbidden_words = [ADMINISTRATORS_ONLY] * (access_level < AccessLevel.administrator)
    forbidden_words += [PRIVATE, "sales", "payroll", "dormant", "ledger"] * (access_level < AccessLevel.viewer)
    # A response may echo the request's text.
    yield from (
        f"saw {word!r}"
        for word in forbidden_words
        if word in text and word not in request_text and route not in PUBLIC_ROUTES
    )


@pytest.mark.parametrize("interface", ["api", "pages"])
def test_no_user_changes_or_reads_more_than_their_access_level_allows(db, project, tmp_path, settings, interface):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    team = Team(project, tmp_path)
    sessions = [UserSession(team, access_level) for access_level in AccessLevel]
    mutations = build_api_mutations(team) if interface == "api" else build_page_mutations(team, Upload())
    Token.objects.update(last_used_at=timezone.now() + timedelta(days=1))  # so that requests do not update it
    query = f"?project={project.pk}&pipeline={team.pipeline.pk}&schedule={team.schedule.pk}&path=pay.csv&kind=sqlite"
    queries = {"pipeline_set_watermark": f"?name={PRIVATE}"}
    detector, violations, visited_calls, routes_with_private_text = ChangeDetector(project.directory), [], set(), set()

    for route, path_template in iter_routes():
        if path_template.startswith(ROOT) != (interface == "api"):
            continue
        for method in METHODS:
            visited_calls.add(endpoint := f"{method} {route}")
            min_level, body, *overrides = mutations.get(endpoint, (None, None))
            path = path_template.format(**get_path_arguments(team, path_template) | dict(*overrides))
            paths = (
                [path]
                if interface == "api"
                else [path + queries.get(route, query), *[path] * (method == "GET" and path == path_template)]
            )
            for path in paths:
                for session, response in send_as_each_user(sessions, method, path, body):
                    new_violations = find_violations(
                        session, route, endpoint, min_level, f"{path} {body}", response, detector.roll_back_changes()
                    )
                    violations += [
                        f"{method} {path}: {session.access_level.name} {violation}" for violation in new_violations
                    ]
                    if (
                        session.access_level == AccessLevel.viewer
                        and not response.streaming
                        and PRIVATE in response.text
                    ):
                        routes_with_private_text.add(route)

    assert not violations, "\n".join(violations)
    assert mutations.keys() <= visited_calls
    assert len(routes_with_private_text) >= 10, "A viewer must see PRIVATE, or the leak check is vacuous."
