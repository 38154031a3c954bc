import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from pipebeat.web.schedule_dialog.controls import Controls
from pipelines.access import Role
from pipelines.models import Pipeline
from pipelines.services.connections import save_connection
from pipelines.services.lifecycle import archive_pipelines
from pipelines.services.projects import create_project, share_project
from schedules.columns import build_schedule_definition
from schedules.models import Schedule
from tests.integration.web.clients import build_url, get_page_text, make_client
from tests.integration.web.dialog_page import Dialog
from tests.support.factories import SYSTEM, make_pipeline, make_schedule

pytestmark = pytest.mark.django_db

DAILY = {"cron": "0 9 * * *"}
INTERVAL = {"mode": "interval", "first_run": "2090-01-31T08:00"}
START = {"start": "2090-01-31T08:00:00"}


@pytest.fixture
def orders(project):
    return make_pipeline(project, params={"limit": {"type": "integer", "optional": True}})


@pytest.fixture
def dialog(owner, orders):
    return Dialog(owner, pipeline=orders.pk)


def saved():
    return build_schedule_definition(Schedule.objects.get()).dump_options()


def offered(actor, **query):
    return re.findall(r'data-value="(.*?)"', get_page_text(make_client(actor), "schedule_pipelines", **query))


def available(actor, **query):
    return re.findall(r'data-id="\d+">(.*?)<', get_page_text(make_client(actor), "schedule_upstreams", **query))


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ({}, DAILY),
        ({"frequency": "30"}, {"cron": "*/30 * * * *"}),
        ({"frequency": "hour", "minute": "5"}, {"cron": "5 * * * *"}),
        ({"frequency": "week", "weekdays": ["5", "0"]}, {"cron": "0 9 * * 0,5"}),
        ({"frequency": "month", "day": "8", "time": "07:59"}, {"cron": "59 7 8 * *"}),
        ({"frequency": "year", "month": "2", "day": "last"}, {"cron": "0 9 L 2 *"}),
        ({"frequency": "month", "counting": "working", "working_day": "last"}, {"working_day": "last", "at": "09:00"}),
        (
            {"manual": "on", "cron": "CRON_TZ=Asia/Tokyo 0 9 * * *"},
            {"cron": "CRON_TZ=Asia/Tokyo 0 9 * * *", "timezone": "Asia/Tokyo"},
        ),
        (INTERVAL | {"interval": "month"}, {"every": "1 month"} | START),
        (INTERVAL | {"interval": "custom", "every": "90"}, {"every": "90 minutes"} | START),
        (INTERVAL | {"just_once": "on"}, {"once": START["start"]}),
        ({"strict": "on", "jitter": "2"}, DAILY | {"tolerance": "5 minutes", "jitter": "2 minutes"}),
        ({"calendar": "/weekdays", "non_working_days": "next"}, DAILY | {"non_working_days": "next"}),
        ({"enabled": "", "ready_by": "07:00"}, DAILY | {"enabled": False, "ready_by": "07:00"}),
        ({"params.limit": "7", "name": "early"}, DAILY | {"params": {"limit": 7}, "name": "early"}),
    ],
)
def test_the_controls_make_the_schedule_that_they_show(dialog, typed, options):
    assert dialog.save(**typed)
    assert saved() == options


def test_controls_that_are_out_of_sight_do_not_count(dialog, project):
    rates = make_pipeline(project, "rates")
    hidden = {"strict": "on", "jitter": "x", "manual": "on", "cron": "x", "wait_for": "1", "within": "x"}
    assert dialog.save(mode="after", after=str(rates.pk), outcome="failed", **hidden)
    assert saved() == {"after": ["rates"], "outcome": "failed"}


def test_the_project_s_alert_channels_come_with_the_pipeline(owner, project, orders):
    save_connection(SYSTEM, "chat", "apprise", {"url": "json://localhost/unused"}, [project])
    save_connection(SYSTEM, "not-ours", "apprise", {"url": "json://localhost/unused"}, [])
    dialog = Dialog(owner)
    assert re.findall(r'name="notify" value="(.*?)"', dialog.preview(pipeline="sales/orders")) == ["chat"]
    assert dialog.save(pipeline="sales/orders", notify="chat", notify_on_failure="on")
    assert saved() == DAILY | {"notify": ["chat"], "notify_on_failure": True}


@pytest.mark.parametrize(
    ("typed", "tab", "control", "words"),
    [
        ({"pipeline": "sales/none"}, "core", "pipeline", "Choose a pipeline"),
        ({"frequency": "week", "weekdays": []}, "core", "weekdays", "at least one day"),
        ({"frequency": "month", "day": "31"}, "core", "day", "from 1 to 28"),
        ({"manual": "on", "cron": "61 * * * *"}, "core", "cron", "61"),
        ({"timezone": "Berlin"}, "core", "timezone", "Did you mean Europe/Berlin?"),
        (INTERVAL | {"just_once": "on", "first_run": "2020-01-01T09:00"}, "core", "first_run", "never run"),
        (INTERVAL | {"interval": "custom", "every": "1.5"}, "core", "every", "not a whole number"),
        ({"strict": "on", "tolerance": "0"}, "core", "tolerance", "at least one second"),
        ({"mode": "after"}, "core", "after", "at least one pipeline"),
        ({"ready_by": "25:00"}, "notifications", "ready_by", "not a time of day"),
        ({"notify": "gone"}, "notifications", "notify", "no e-mail or Apprise connection"),
        ({"start": "2090-02-01T00:00", "end": "2090-01-01T00:00"}, "advanced", "end", "before the start"),
        ({"params.limit": "many"}, "advanced", "params.limit", "a whole number"),
        ({"name": "<b>"}, "advanced", "name", "cannot be a name"),
    ],
)
def test_a_refusal_shows_its_tab_and_control_and_keeps_the_input(dialog, typed, tab, control, words):
    typed = typed | {"description": "</textarea><i>kept", "jitter": "3"}
    assert not dialog.save(**typed)
    assert dialog.tab == tab
    assert words in dialog.error_at(control)
    assert all(dialog.data[name] == typed[name] for name in typed.keys() - {"weekdays", "day", "notify"})
    assert not Schedule.objects.exists()


@pytest.mark.parametrize("junk", ["\0", "9" * 5000])
def test_no_text_in_a_control_breaks_the_preview(dialog, junk):
    modes = ({"frequency": "year"}, INTERVAL | {"interval": "custom", "strict": "on"})
    for control in Controls.base_fields:
        mode = modes[control.startswith(("first", "every", "interval", "tolerance"))]
        assert 'class="outlook"' in dialog.preview(**mode | {control: junk}), control


def test_a_circle_is_refused_with_its_path(dialog, project, orders):
    report = make_pipeline(project, "report")
    make_schedule(report, after=["orders"])
    assert not dialog.save(mode="after", after=str(report.pk))
    assert "sales/orders → sales/report" in dialog.error_at("after")


def test_the_lists_offer_only_what_the_person_may_use(owner, non_member, administrator, project, orders):
    archive_pipelines(SYSTEM, [make_pipeline(project, "old")])
    make_pipeline(project, "rates")
    theirs = make_pipeline(create_project(non_member, "private"), "payroll")
    assert offered(owner) == ["sales/orders", "sales/rates"]
    assert offered(owner, q="RAT") == ["sales/rates"]
    assert offered(administrator) == ["private/payroll", "sales/orders", "sales/rates"]
    assert offered(administrator, project=project.pk) == offered(owner)
    assert available(owner) == offered(owner)
    assert available(administrator, pipeline=orders.pk) == ["rates"]
    share_project(non_member, theirs.project, owner.user, Role.VIEWER)
    assert offered(owner) == ["sales/orders", "sales/rates"]
    assert available(owner, pipeline=orders.pk) == ["private/payroll", "rates"]


def test_a_whole_name_comes_before_those_that_contain_it(owner, project, orders):
    Pipeline.objects.bulk_create(Pipeline(project=project, name=f"a{number}-orders") for number in range(60))
    assert offered(owner, q="orders")[0] == offered(owner, q="sales/orders")[0] == "sales/orders"


def test_another_person_s_pipeline_cannot_be_named_or_learnt(non_member, project, orders):
    schedule = make_schedule(orders, **DAILY)
    own = make_pipeline(create_project(non_member, "private"), "payroll")
    client, dialog = make_client(non_member), Dialog(non_member, pipeline=own.pk)
    addresses = [
        *(build_url(name, pipeline=orders.pk) for name in ("schedule_add", "schedule_upstreams")),
        *(build_url(name, project=project.pk) for name in ("schedule_add", "schedule_pipelines", "schedule_preview")),
        build_url("schedule_edit", schedule),
        build_url("schedule_preview", schedule=schedule.pk),
    ]
    assert {client.post(address).status_code for address in addresses[1:]} == {404}
    assert client.get(addresses[0]).status_code == 404
    assert not dialog.save(mode="after", after=str(orders.pk))
    assert "orders" not in dialog.text
    assert not dialog.save(mode="calendar", pipeline="sales/orders")
    assert "params.limit" not in dialog.text
    assert Schedule.objects.count() == 1


def test_an_upstream_that_an_operator_cannot_see_is_kept_but_not_named(owner, non_member, project, orders):
    make_pipeline(create_project(owner, "private"), "payroll")
    schedule = make_schedule(orders, after=["private/payroll"])
    share_project(owner, project, non_member.user, Role.OPERATOR)
    dialog = Dialog(non_member, schedule)
    assert "a pipeline that you cannot see" in dialog.text
    assert "payroll" not in dialog.text + dialog.preview()
    assert dialog.save(outcome="finished")
    assert saved() == {"after": ["private/payroll"], "outcome": "finished"}


def test_the_queries_and_the_lists_do_not_grow_with_the_pipelines(owner, project, orders):
    def queries(count):
        made = Pipeline.objects.bulk_create(Pipeline(project=project, name=f"p{count}-{n}") for n in range(count))
        schedule = make_schedule(orders, after=[pipeline.name for pipeline in made])
        with CaptureQueriesContext(connection) as captured:
            Dialog(owner, schedule).preview()
            assert len(offered(owner)) <= 50
            assert len(available(owner, pipeline=orders.pk)) <= 50
        return len(captured)

    queries(1)  # the first sign-in costs more
    assert queries(2) == queries(120)
