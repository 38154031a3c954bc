"""A project with one object of each type, and one user for each access level."""

import sqlite3
from contextlib import closing
from datetime import timedelta

from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from executions.database import get_database_time
from executions.models import Alert, Node, Run
from executions.services import previews, run_control
from executions.services.run_creation import NewRun, create_runs
from executions.worker.preview_requests import process_preview
from pipebeat.accounts.tokens import create_token
from pipelines.access import Actor, Role
from pipelines.models import Installation
from pipelines.selectors.definitions import build_pipeline_definition
from pipelines.services import lifecycle, state
from pipelines.services.connections import save_connection
from pipelines.services.pools import save_pool
from pipelines.services.projects import share_project, update_project_description
from pipelines.validation import validate_model
from schedules.backfill_request import BackfillRequest
from schedules.calendar_definition import CalendarDefinition
from schedules.services import backfills
from schedules.services.calendars import save_calendar
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline, make_schedule, make_worker

PRIVATE = "kestrel"  # a marker in every text field of the project
ADMINISTRATORS_ONLY = "osprey"
READ = {"type": "read_file", "path": "pay.csv", "name": PRIVATE}


class Team:
    def __init__(self, project, directory):
        self.project, self.actors = project, {"owner": Actor(project.owner, "admin")}
        for name in ("non_member", "viewer", "operator", "editor", "administrator"):
            user = User.objects.create(username=name, is_staff=True, is_superuser=name == "administrator")
            self.actors[name] = Actor(user, "admin")
        for name in ("viewer", "operator", "editor"):
            share_project(SYSTEM, project, self.actors[name].user, Role[name.upper()])
        self._populate_installation(directory)
        self._populate_project(self.actors["owner"])

    def _populate_installation(self, directory):
        # A local SQLite file, so that testing the connection opens no socket.
        self.database = str(directory / f"{ADMINISTRATORS_ONLY}.db")
        with closing(sqlite3.connect(self.database)) as database:
            database.execute("CREATE TABLE pay (amount)")
        self.connection = save_connection(SYSTEM, "ledger", "sqlite", {"path": self.database}, [self.project])
        self.pool = save_pool(SYSTEM, "warehouse", 2)
        self.calendar = save_calendar(SYSTEM, validate_model(CalendarDefinition, {"name": "office"}))
        self.worker = make_worker([ADMINISTRATORS_ONLY])
        Node.objects.update(heartbeat_at=get_database_time() + timedelta(days=1))  # never expires during the test
        Installation.objects.get_or_create(pk=1)
        hourly = IntervalSchedule.objects.create(every=1, period="hours")
        self.task = PeriodicTask.objects.create(name=ADMINISTRATORS_ONLY, task="pipebeat.none", interval=hourly)
        self.task_type = ContentType.objects.get_for_model(PeriodicTask)

    def _populate_project(self, owner):
        project, options = self.project, {"description": PRIVATE, "params": {"note": {"default": PRIVATE}}}
        update_project_description(owner, project, PRIVATE)
        (project.directory / "pay.csv").write_text(f"name\n{PRIVATE}\n")
        make_pipeline(project, "payroll", [READ], **options)
        self.pipeline = make_pipeline(project, "payroll", [READ, {"type": "sort", "by": [f"{PRIVATE}s"]}], **options)
        self.schedule = make_schedule(
            self.pipeline, actor=owner, cron="0 6 * * *", name=PRIVATE, notify_on_failure=True
        )
        [created] = create_runs(
            [NewRun(self.pipeline.pk, "SCHEDULE", get_database_time(), schedule_id=self.schedule.pk)]
        )
        execute_queued_runs()
        self.failed_run, self.alert = Run.objects.get(pk=created.id, status="failed"), Alert.objects.get()
        self.failed_run.attempts.update(log=PRIVATE)
        self.queued_run = run_control.trigger_run(owner, self.pipeline)
        days = validate_model(BackfillRequest, {"start": "2020-01-01", "end": "2020-01-02"})
        self.backfill = backfills.start_backfill(owner, self.pipeline, days)
        self.preview = previews.request_preview(owner, project, build_pipeline_definition(self.pipeline))
        process_preview(self.preview.pk)
        state.set_watermark(owner, self.pipeline, PRIVATE, "5")
        self.token, self.limited_secret = create_token(owner, owner.user, PRIVATE, pipeline=self.pipeline)
        self.idle_pipeline = make_pipeline(project, "dormant", [READ])
        self.idle_schedule = make_schedule(self.idle_pipeline, after=["payroll"], enabled=False)
        lifecycle.pause_pipeline(owner, self.idle_pipeline, PRIVATE)
        lifecycle.archive_pipelines(owner, [self.idle_pipeline])

    @property
    def api_arguments(self):
        """Values for the path parameters of the API routes."""
        return {
            "project": self.project.name,
            "name": self.pipeline.name,
            "number": 1,
            "path": "pay.csv",
            "username": "viewer",
            "schedule_id": self.schedule.pk,
            "run_id": self.failed_run.pk,
            "backfill_id": self.backfill.pk,
            "preview_id": self.preview.pk,
            "token_id": self.token.pk,
            "connection": self.connection.name,
            "pool": self.pool.name,
            "calendar": self.calendar.name,
            "year": 2027,
            "worker": self.worker.name,
        }
