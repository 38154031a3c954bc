"""Every route in the URL configuration, and the minimum access level for each mutating request."""

import json
import re
from enum import IntEnum

from django.urls import URLResolver, get_resolver

from pipebeat.web.editor.drafts import Draft
from tests.integration.api.client import ROOT
from tests.integration.web.dialog_page import Dialog
from tests.support.team import READ

AccessLevel = IntEnum("AccessLevel", "anonymous limited non_member viewer operator editor owner administrator")
*_, USER, _, OPERATOR, EDITOR, OWNER, ADMINISTRATOR = AccessLevel
PASSWORD = "a long enough one"


def iter_routes(patterns=None, prefix="/"):
    """Yield each route's key (its URL name, or for the API its path) and its path with `{placeholders}`."""
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        suffix = re.sub(r"\(\?P<(\w+)>.*?\)|<(?:\w+:)?(\w+)>", r"{\1\2}", str(entry.pattern)).strip("^$")
        path_template = prefix + suffix
        if isinstance(entry, URLResolver):
            yield from iter_routes(entry.url_patterns, path_template)
        elif path_template == f"{ROOT}/{{rest}}":
            yield from iter_routes(get_resolver("pipebeat.api.root").url_patterns, f"{ROOT}/")
        else:
            key = path_template.removeprefix(ROOT) if path_template.startswith(ROOT) else entry.name or path_template
            yield key, path_template


def get_path_arguments(team, path_template):
    """A route with a placeholder that is missing here raises `KeyError`, which fails the test."""
    if path_template.startswith(ROOT):
        return team.api_arguments
    rows = {
        "projects": team.project,
        "pipelines": team.pipeline,
        "schedules": team.schedule,
        "runs": team.failed_run,
        "backfills": team.backfill,
        "previews": team.preview,
        "inbox": team.alert,
        "tokens": team.token,
        "workers": team.worker,
        "connections": team.connection,
        "pools": team.pool,
        "calendars": team.calendar,
        "users": team.actors["viewer"].user,
    }
    defaults = {"number": 1, "url": "nothing/", "app_label": "django_celery_beat", "object_id": team.task.pk}
    defaults["content_type_id"] = team.task_type.pk
    return defaults | ({"pk": rows[path_template.split("/")[1]].pk} if "{pk}" in path_template else {})


def build_api_mutations(team):
    """Map "METHOD path" to the minimum access level, a valid body, and optional overrides of path arguments."""
    pipeline, schedule = "/pipelines/{project}/{name}", "/schedules/{schedule_id}"
    idle = {"name": team.idle_pipeline.name}
    definition, hourly = {"name": "payroll", "steps": [READ]}, {"cron": "0 * * * *"}
    return {
        "POST /projects": (USER, {"name": "new"}),
        "PATCH /projects/{project}": (EDITOR, {"description": "new"}),
        "DELETE /projects/{project}": (OWNER, None),
        "PUT /projects/{project}/members/{username}": (OWNER, {"role": "editor"}),
        "DELETE /projects/{project}/members/{username}": (OWNER, None),
        "POST /projects/{project}/hand-over": (OWNER, {"owner": "non_member"}),
        "PUT /projects/{project}/files/{path}": (EDITOR, "new", {"path": "new.csv"}),
        "DELETE /projects/{project}/files/{path}": (EDITOR, None),
        "POST /projects/{project}/pipelines": (EDITOR, definition | {"name": "new"}),
        "POST /apply": (EDITOR, {"project": team.project.name, "pipelines": [definition]}),
        f"PUT {pipeline}": (EDITOR, definition),
        f"DELETE {pipeline}": (OWNER, None, idle),
        f"POST {pipeline}/pause": (OPERATOR, None),
        f"POST {pipeline}/resume": (OPERATOR, None, idle),
        f"POST {pipeline}/archive": (EDITOR, None),
        f"POST {pipeline}/restore": (EDITOR, None, idle),
        f"POST {pipeline}/versions/{{number}}/publish": (EDITOR, None),
        f"PATCH {pipeline}/watermarks": (EDITOR, {"name": "new", "value": "1"}),
        f"POST {pipeline}/previews": (EDITOR, None),
        f"POST {pipeline}/runs": (OPERATOR, None),
        f"POST {pipeline}/schedules": (OPERATOR, hourly),
        f"POST {pipeline}/backfills": (OPERATOR, {"start": "2021-01-01", "end": "2021-01-01"}),
        "POST /backfills/{backfill_id}/cancel": (OPERATOR, None),
        f"PUT {schedule}": (OPERATOR, hourly),
        f"DELETE {schedule}": (OPERATOR, None),
        f"POST {schedule}/enable": (OPERATOR, None, {"schedule_id": team.idle_schedule.pk}),
        f"POST {schedule}/disable": (OPERATOR, None),
        "POST /runs/{run_id}/cancel": (OPERATOR, None, {"run_id": team.queued_run.pk}),
        "POST /runs/{run_id}/again": (OPERATOR, None),
        "POST /runs/{run_id}/resume": (OPERATOR, None),
        "POST /inbox/read": (OWNER, {"ids": [team.alert.pk]}),
        "POST /tokens": (OPERATOR, {"name": "new", "pipeline": str(team.pipeline)}),
        "DELETE /tokens/{token_id}": (OWNER, None),
        "PATCH /me": (USER, {"email": "new@example.com"}),
        "POST /users": (ADMINISTRATOR, {"username": "new", "password": PASSWORD}),
        "PATCH /users/{username}": (ADMINISTRATOR, {"administrator": True}),
        "DELETE /users/{username}": (ADMINISTRATOR, None),
        "PUT /connections/{connection}": (ADMINISTRATOR, {"kind": "sqlite", "options": team.connection.options}),
        "DELETE /connections/{connection}": (ADMINISTRATOR, None),
        "PUT /pools/{pool}": (ADMINISTRATOR, {"size": 9}),
        "DELETE /pools/{pool}": (ADMINISTRATOR, None),
        "PUT /calendars/{calendar}": (ADMINISTRATOR, {"name": "office", "weekend": ["Sunday"]}),
        "DELETE /calendars/{calendar}": (ADMINISTRATOR, None),
        "PATCH /workers/{worker}": (ADMINISTRATOR, {"concurrency": 2}),
        **{f"POST /workers/{{worker}}/{verb}": (ADMINISTRATOR, None) for verb in ("drain", "resume", "stop")},
        "PUT /maintenance": (ADMINISTRATOR, {"maintenance": True}),
    }


def build_page_mutations(team, upload):
    """Like `build_api_mutations`, for pages. The keys are "POST url_name"."""
    idle, account = {"pk": team.idle_pipeline.pk}, {"name": "new", "password": PASSWORD, "again": PASSWORD}
    draft = Draft.from_pipeline(team.pipeline).model_dump(mode="json") | {
        "steps": [READ],
        "pane": "palette",
        "unsaved": True,
    }
    plan = {"stage": "schedule", "project": team.project.pk, "settings": {"name": "new"}, "steps": [READ]}
    schedule = dict(Dialog(team.actors["owner"], pipeline=team.pipeline.pk).data.lists())
    existing_schedule = dict(Dialog(team.actors["owner"], team.schedule).data.lists())
    days = {"start": "2021-01-01", "end": "2021-01-01", "agreed": "1 run, for 2021-01-01."}
    non_member = team.actors["non_member"].user.pk
    mutations = {
        "project_add": (USER, {"name": "new"}),
        "project_describe": (EDITOR, {"description": "new"}),
        "project_delete": (OWNER, {}),
        "project_share": (OWNER, {"user": non_member, "role": 3}),
        "project_hand_over": (OWNER, {"user": non_member}),
        "file_upload": (EDITOR, {"file": upload}),
        "file_delete": (EDITOR, {}),
        "pipeline_new": (EDITOR, {"draft": json.dumps(plan), "do": "publish"}),
        "pipeline_edit": (EDITOR, {"draft": json.dumps(draft), "do": "publish"}),
        "preview_start": (EDITOR, {"draft": json.dumps(draft | {"pane": "steps.0"}), "option-path": "pay.csv"}),
        "pipeline_roll_back": (EDITOR, {}),
        "pipeline_set_watermark": (EDITOR, {"value": "9", "force": "true"}),
        "pipeline_run": (OPERATOR, {"params.note": "new"}),
        "pipeline_pause": (OPERATOR, {"reason": "new"}),
        "pipeline_resume": (OPERATOR, {}, idle),
        "pipeline_archive": (EDITOR, {}),
        "pipeline_restore": (EDITOR, {}, idle),
        "pipeline_delete": (OWNER, {}, idle),
        "pipeline_backfill": (OPERATOR, days),
        "schedule_backfill": (OPERATOR, days),
        "backfill_cancel": (OPERATOR, {}),
        "schedule_add": (OPERATOR, schedule),
        "schedule_edit": (OPERATOR, existing_schedule | {"description": "new"}),
        "schedule_delete": (OPERATOR, {}),
        "schedules_switch": (OPERATOR, {"schedule": team.schedule.pk}),
        "run_cancel": (OPERATOR, {}, {"pk": team.queued_run.pk}),
        "run_again": (OPERATOR, {}),
        "run_resume": (OPERATOR, {}),
        "inbox_read": (OWNER, {}),
        "alert_read": (OWNER, {}),
        "token_add": (OPERATOR, {"name": "new", "days": 30, "pipeline": str(team.pipeline)}),
        "token_revoke": (OWNER, {}),
        "account": (USER, {"email": "new@example.com"}),
        "user_add": (ADMINISTRATOR, account),
        "user_edit": (ADMINISTRATOR, {"name": "viewer", "administrator": "on", "active": "on"}),
        "user_password": (ADMINISTRATOR, account),
        "worker_edit": (ADMINISTRATOR, {"concurrency": 2, "queues": "default"}),
        "pool_add": (ADMINISTRATOR, {"name": "new", "size": 1}),
        "pool_edit": (ADMINISTRATOR, {"size": 9}),
        "calendar_add": (ADMINISTRATOR, {"name": "new"}),
        "calendar_edit": (ADMINISTRATOR, {"name": "new"}),
        "connection_add": (ADMINISTRATOR, {"name": "new", "kind": "sqlite", "option-path": team.database}),
        "connection_edit": (ADMINISTRATOR, {"option-path": team.database}),
        "django_celery_beat_periodictask_delete": (ADMINISTRATOR, {"post": "yes"}),
        "django_celery_beat_intervalschedule_add": (ADMINISTRATOR, {"every": 2, "period": "hours"}),
    }
    routes_without_body = (
        "worker_drain worker_resume worker_shut_down scheduling_pause connection_delete pool_delete calendar_delete"
    )
    mutations |= dict.fromkeys([*routes_without_body.split(), "user_remove"], (ADMINISTRATOR, {}))
    return {f"POST {name}": mutation for name, mutation in mutations.items()}
