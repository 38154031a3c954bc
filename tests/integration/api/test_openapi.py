import os
import re

import pytest
import schemathesis
from django.contrib.staticfiles import finders
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.specs.openapi.checks import response_schema_conformance

from pipebeat.api.openapi import EXAMPLES
from tests.integration.api.client import ROOT, ApiClient
from tests.support.team import Team

TRIES = int(os.environ.get("PIPEBEAT_TEST_API_TRIES", "2"))


def test_the_docs_load_nothing_from_elsewhere_and_the_sidebar_leads_to_them(client, db, owner):
    addresses = re.findall(r'(?:src|href)="(.*?)"', client.get(f"{ROOT}/docs").text)
    assert len(addresses) == 4 and all(finders.find(address.removeprefix("/static/")) for address in addresses)
    client.force_login(owner.user)
    assert f'href="{ROOT}/docs"' in client.get("/").text


def test_the_examples_in_the_docs_work(admin_api, project):
    admin_api("POST /projects/sales/pipelines", EXAMPLES["PipelineDefinition"])
    admin_api("POST /pipelines/sales/clean-orders/schedules", EXAMPLES["ScheduleDefinition"])
    admin_api("PUT /calendars/bavaria", EXAMPLES["CalendarDefinition"])
    assert admin_api("POST /pipelines/sales/clean-orders/backfills", EXAMPLES["BackfillRequest"])["total"] == 31


@pytest.fixture
def application():
    """It keeps the test's transaction, as Django's own client does."""
    made = get_wsgi_application()
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield made
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


@pytest.mark.timeout(60 * TRIES)
def test_generated_requests_find_no_server_error_and_answers_fit_the_description(db, project, tmp_path, application):
    team = Team(project, tmp_path)
    headers = {"Authorization": f"Bearer {ApiClient(team.actors['administrator']).secret}"}
    schema = schemathesis.openapi.from_wsgi(f"{ROOT}/openapi.json", application)
    checks = [schemathesis.checks.not_a_server_error, response_schema_conformance]
    failures = []

    def try_out(operation, mode):
        @settings(max_examples=TRIES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode))
        def send(case):
            # Made-up names would only ever find 404.
            case.path_parameters |= {name: team.api_arguments[name] for name in case.path_parameters or ()}
            with transaction.atomic():
                response = case.call(headers=headers)
                transaction.set_rollback(True)
            try:
                case.validate_response(response, checks=checks)
            except BaseException as failure:
                failures.append(f"{operation.label} {case.query} {case.body!r:.500}: {failure!r:.500}")

        send()

    for found in schema.get_all_operations():
        operation = found.ok()
        try_out(operation, schemathesis.GenerationMode.POSITIVE)
        if operation.body or operation.query:
            try_out(operation, schemathesis.GenerationMode.NEGATIVE)
    assert not failures, "\n".join(failures)
