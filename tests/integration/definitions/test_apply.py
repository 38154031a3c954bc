import itertools
import json
import re
import textwrap

import pytest
import yaml

from pipebeat.definitions.apply import apply_text
from pipebeat.definitions.export import export_project
from pipelines.access import Role
from pipelines.errors import ConflictError, ForbiddenError, InvalidInputError
from pipelines.models import AuditEntry, Pipeline, PipelineVersion, Pool, Project
from pipelines.services import lifecycle, projects
from pipelines.services.connections import save_connection
from schedules.models import BusinessCalendar, Schedule, Upstream
from schedules.services.activation import set_enabled
from tests.support.factories import SYSTEM, make_pipeline, make_schedule

pytestmark = pytest.mark.usefixtures("administrator")

STEPS = [{"type": "read_file", "path": "in.csv"}]
EVERYTHING = """\
project: sales
description: "Orders: all of them"
pools: {warehouse: 2}
calendars:
  - {name: oslo, country: "NO", holidays: ["2030-12-24"]}
pipelines:
  - name: "007"
    description: |-
      Two
      lines
    params:
      code: {default: "1.10", choices: ["1.10", "no"]}
      size: {type: integer, default: 5}
      send: {type: boolean, default: false}
    retries: 2
    timeout: 10 minutes
    pool: warehouse
    steps:
      - {type: read_file, path: "in-${date}.csv"}
      - {type: sort, when: send, by: [order_date, amount desc]}
    schedules:
      - {cron: "0 6 * * *", timezone: Europe/Berlin, calendar: oslo, params: {size: 7}}
      - {name: often, every: 90 minutes, tolerance: 5 minutes, enabled: false}
      - {once: "2099-10-25T02:30:00+01:00", timezone: Europe/Berlin, notify: [mail]}
      - {working_day: last, at: "18:00", jitter: 1 minute, notify_on_failure: true}
  - name: report
    steps:
      - {type: command, argv: [dbt, "true"]}
    schedules:
      - {after: ["007"], outcome: finished}
"""


def file(project="sales", **pipelines):
    listed = [{"name": name, "steps": STEPS, "schedules": schedules} for name, schedules in pipelines.items()]
    return json.dumps({"project": project, "pipelines": listed})


def apply(*files, actor=SYSTEM, **options):
    return apply_text(actor, "\n---\n".join(map(textwrap.dedent, files)), **options)


def changes(report):
    return [(change.action, change.kind) for change in report.changes]


def everything_stored():
    models = Project, Pipeline, PipelineVersion, Schedule, Upstream, Pool, BusinessCalendar, AuditEntry
    return [list(model.objects.order_by("pk").values()) for model in models]


@pytest.fixture
def mail(project):
    options = {"host": "localhost", "sender": "a@example.com", "username": "a", "password": "hunter2-hunter2"}
    save_connection(SYSTEM, "mail", "smtp", options, [project])


def test_export_gives_back_the_file_and_applying_it_changes_nothing(project, mail):
    apply(EVERYTHING)
    before = everything_stored()
    assert re.sub(r", id: \w+}", "}", export_project(SYSTEM, project)) == EVERYTHING
    report = apply(EVERYTHING)
    assert (report.changes, report.unchanged) == ([], 2)
    assert everything_stored() == before


def test_what_was_made_in_forms_survives_export_and_apply(project, owner):
    pipeline = make_pipeline(project, steps=STEPS, params={"n": {"type": "number", "default": "2"}}, actor=owner)
    make_schedule(pipeline, cron="CRON_TZ=Asia/Tokyo 0 6 * * *", params={"n": 3})
    make_schedule(pipeline, every="1 hour", end="2099-01-01", enabled=False)
    make_pipeline(project, steps=STEPS * 2, params={"n": {"type": "number", "default": 1}}, publish=False)
    make_pipeline(project, "sketch", publish=False)
    before = everything_stored()
    exported = export_project(owner, project)
    assert "# Left out: sketch (draft)." in exported
    assert apply(exported, actor=owner, prune=True).changes == []
    assert everything_stored() == before


def test_the_order_of_schedules_makes_no_difference():
    schedules = [{"cron": "0 6 * * *"}, {"cron": "0 6 * * *", "description": "b"}, {"cron": "0 7 * * *"}]
    apply(file(orders=schedules))
    before = everything_stored()
    for order in itertools.permutations(schedules):
        assert apply(file(orders=order)).changes == []
    assert everything_stored() == before


def test_an_edited_schedule_keeps_its_identity():
    apply(file(orders=[{"cron": "0 6 * * *"}, {"cron": "0 7 * * *"}, {"every": "1h"}, {"name": "n", "every": "2h"}]))
    six, seven, hourly, named = Schedule.objects.order_by("pk").values_list("pk", flat=True)
    edited = [{"name": "n", "cron": "0 9 * * *"}, {"cron": "0 8 * * *"}, {"cron": "0 6 * * *", "name": "early"}]
    report = apply(file(orders=edited))
    assert dict(Schedule.objects.values_list("pk", "cron")) == {
        six: "0 6 * * *",
        seven: "0 8 * * *",
        named: "0 9 * * *",
    }
    assert changes(report) == [("removed", "schedule"), *[("updated", "schedule")] * 3]
    assert not Schedule.objects.filter(pk=hourly).exists()


def test_a_schedule_made_by_hand_is_neither_removed_nor_taken_over():
    apply(file(orders=[]))
    by_hand = make_schedule(Pipeline.objects.get(), cron="0 5 * * *")
    apply(file(orders=[{"cron": "0 6 * * *"}]))
    report = apply(file(orders=[]))
    assert list(Schedule.objects.values_list("pk", "cron")) == [(by_hand.pk, "0 5 * * *")]
    assert "keeps a schedule that no file made" in report.notes[0]


@pytest.mark.parametrize("change", ["cron: 0 7 * * *", "every: 2 hours", "name: new, cron: 0 7 * * *"])
@pytest.mark.parametrize("name", [None, "old"])
def test_an_exported_schedule_that_was_made_by_hand_can_be_changed_in_the_file(project, name, change):
    pipeline = make_pipeline(project)
    changed, other = make_schedule(pipeline, name=name, cron="0 6 * * *"), make_schedule(pipeline, cron="0 9 * * *")
    text = export_project(SYSTEM, project).replace("name: old, ", "").replace('cron: "0 6 * * *"', change)
    report = apply_text(SYSTEM, text)
    assert ([(item.action, item.kind) for item in report.changes], report.notes) == ([("updated", "schedule")], [])
    assert set(pipeline.schedules.all()) == {changed, other}
    assert not pipeline.schedules.filter(cron="0 6 * * *").exists()
    assert not apply_text(SYSTEM, text).changes


def test_a_copied_id_or_one_from_elsewhere_takes_over_no_schedule(project):
    original = make_schedule(make_pipeline(project), cron="0 6 * * *")
    document = yaml.safe_load(export_project(SYSTEM, project))
    schedules = document["pipelines"][0]["schedules"]
    schedules[:0] = [schedules[0] | {"cron": "0 7 * * *"}, {"id": str(original.pk), "cron": "0 8 * * *"}]
    apply_text(SYSTEM, json.dumps(document))
    assert list(Schedule.objects.order_by("pk").values_list("cron", flat=True)) == [
        "0 6 * * *",
        "0 7 * * *",
        "0 8 * * *",
    ]
    assert not apply_text(SYSTEM, json.dumps(document)).changes


def test_a_switch_is_left_alone_unless_the_file_sets_it():
    apply(file(orders=[{"cron": "0 6 * * *"}]))
    set_enabled(SYSTEM, Schedule.objects.all(), False)
    apply(file(orders=[{"cron": "0 7 * * *"}]))
    assert not Schedule.objects.get().enabled
    apply(file(orders=[{"cron": "0 7 * * *", "enabled": True}]))
    assert Schedule.objects.get().enabled


def test_an_upstream_may_stand_in_a_later_file_and_a_dependency_may_turn_round():
    apply(file("a", x=[{"after": ["b/y", "z"]}]), file("b", y=[]), file("a", z=[]))
    assert Schedule.objects.get().upstream_names == ["b/y", "z"]
    apply(file("a", x=[{"after": "z"}]), file("b", y=[{"after": "a/x"}]))
    apply(file("a", x=[{"after": "b/y"}]), file("b", y=[{"after": "a/z"}]))
    with pytest.raises(InvalidInputError, match=r"definition:1: pipeline z, schedule 1, after: .* cycle"):
        apply(file("a", z=[{"after": "x"}]))


def test_a_mistake_that_only_the_installation_can_see_changes_nothing():
    before = everything_stored()
    with pytest.raises(
        InvalidInputError, match="definition:5: pipeline b, schedule 1, calendar: There is no calendar 'x'"
    ):
        apply("pools: {db: 1}", file("first", a=[{"every": "1h"}]), file(b=[{"every": "1h", "calendar": "x"}]))
    assert everything_stored() == before


def test_a_dry_run_shows_the_difference_and_changes_nothing():
    apply(file(orders=[{"cron": "0 6 * * *"}]))
    before = everything_stored()
    report = apply(file(orders=[{"cron": "0 7 * * *"}]).replace("in.csv", "new.csv"), dry_run=True)
    assert "-  - {type: read_file, path: in.csv}\n+  - {type: read_file, path: new.csv}" in report.changes[0].diff
    assert report.changes[1].diff == '-cron: "0 6 * * *"\n+cron: "0 7 * * *"'
    assert everything_stored() == before


def test_only_prune_archives_and_only_within_the_projects_named():
    apply(file(a=[], b=[], c=[{"after": "b"}]), file("other", d=[]))
    assert apply(file(a=[])).changes == []
    with pytest.raises(ConflictError, match="depend on sales/b"):
        apply(file(a=[], c=[{"after": "b"}]), prune=True)
    assert changes(apply(file(a=[]), prune=True)) == [("archived", "pipeline")] * 2
    assert sorted(Pipeline.objects.filter(archived=False).values_list("name", flat=True)) == ["a", "d"]


def test_an_archived_pipeline_comes_back_only_with_prune():
    apply(file(a=[]))
    lifecycle.archive_pipelines(SYSTEM, [Pipeline.objects.get()])
    assert "stays archived" in apply(file(a=[])).notes[0]
    assert changes(apply(file(a=[]), prune=True)) == [("restored", "pipeline")]
    assert Pipeline.objects.get().state == "active"


def test_a_file_gives_a_user_no_more_than_the_forms_do(project, owner, non_member):
    code = file(a=[]).replace(json.dumps(STEPS), '[{"type": "command", "argv": ["id"]}]')
    for text in (code, "pools: {db: 1}", "calendars: [{name: mine}]"):
        with pytest.raises(ForbiddenError, match=r"definition:1: .*Only an Administrator"):
            apply(text, actor=owner)
    with pytest.raises(ForbiddenError):
        apply(file("gift"), actor=owner, owner=non_member.user)
    with pytest.raises(InvalidInputError, match="taken"):
        apply(file(a=[]), actor=non_member)
    projects.share_project(owner, project, non_member.user, Role.OPERATOR)
    with pytest.raises(ForbiddenError):
        apply(file(a=[]), actor=non_member)
    assert not Pipeline.objects.exists()


def test_the_number_of_queries_does_not_grow_with_the_pipelines(django_assert_max_num_queries):
    text = file(first=[], **{f"p{n}": [{"cron": "0 6 * * *"}, {"after": "first"}] for n in range(100)})
    for _ in range(2):
        with django_assert_max_num_queries(80):
            apply(text)
    with django_assert_max_num_queries(80):
        assert len(apply(file(first=[]), prune=True).changes) == 100
    assert not Schedule.objects.filter(next_fire_at__isnull=False).exists()
