import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("pipelines", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                ("status", models.CharField(default="running", max_length=9)),
                ("reason", models.TextField(blank=True, db_default="")),
                ("token", models.BigIntegerField()),
                ("node", models.UUIDField()),
                ("worker", models.CharField(max_length=200)),
                ("pid", models.IntegerField()),
                ("deadline", models.DateTimeField(null=True)),
                ("floor", models.JSONField(null=True)),
                ("steps", models.JSONField(db_default=[])),
                ("log", models.TextField(blank=True, db_default="")),
                ("started_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("finished_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("kind", models.CharField(choices=[("worker", "Worker"), ("beat", "Beat")], max_length=6)),
                ("name", models.CharField(max_length=200)),
                ("host", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("version", models.CharField(max_length=40)),
                (
                    "state",
                    models.CharField(
                        choices=[("active", "Active"), ("draining", "Draining"), ("stopping", "Stopping")],
                        default="active",
                        max_length=8,
                    ),
                ),
                (
                    "queues",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("concurrency", models.PositiveSmallIntegerField(default=0)),
                ("processes", models.PositiveSmallIntegerField(default=0)),
                ("memory", models.BigIntegerField(default=0)),
                ("started_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("heartbeat_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "ordering": ["kind", "name", "started_at"],
            },
        ),
        migrations.CreateModel(
            name="Preview",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pipeline", models.CharField(max_length=100)),
                ("definition", models.TextField()),
                ("params", models.JSONField(default=dict)),
                ("rows", models.PositiveSmallIntegerField()),
                ("timezone", models.CharField(max_length=64)),
                (
                    "state",
                    models.CharField(
                        choices=[("waiting", "Waiting"), ("running", "Running"), ("done", "Done")],
                        default="waiting",
                        max_length=7,
                    ),
                ),
                ("result", models.JSONField(null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("started_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rule_id", models.BigIntegerField()),
                ("run_id", models.BigIntegerField(null=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("failed", "Failed"),
                            ("recovered", "Recovered"),
                            ("missed", "Missed slot"),
                            ("set_aside", "Set aside"),
                            ("at_risk", "Deadline at risk"),
                            ("late", "Missed deadline"),
                        ],
                        max_length=9,
                    ),
                ),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("counts", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("last_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("send_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("read_at", models.DateTimeField(null=True)),
                (
                    "pipeline",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to="pipelines.pipeline"
                    ),
                ),
                (
                    "recipient",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("connection", models.CharField(max_length=100)),
                ("due_at", models.DateTimeField(null=True)),
                ("token", models.BigIntegerField(null=True)),
                ("tries", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("sent_at", models.DateTimeField(null=True)),
                (
                    "alert",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="executions.alert"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Execution",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("SCHEDULE", "Schedule"),
                            ("DEPENDENCY", "Dependency"),
                            ("MANUAL", "Manual"),
                            ("API", "API"),
                            ("BACKFILL", "Backfill"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("skipped", "Skipped"),
                        ],
                        default="queued",
                        max_length=9,
                    ),
                ),
                ("reason", models.TextField(blank=True, db_default="")),
                ("failed_step", models.TextField(blank=True, db_default="")),
                ("started_by", models.CharField(blank=True, max_length=150)),
                ("idempotency_key", models.CharField(blank=True, max_length=200)),
                ("scheduled_for", models.DateTimeField()),
                ("timezone", models.CharField(default="UTC", max_length=64)),
                ("date", models.DateField()),
                ("window_start", models.DateTimeField(null=True)),
                ("params", models.JSONField(default=dict)),
                ("is_test", models.BooleanField(default=False)),
                ("is_backfill", models.BooleanField(default=False)),
                ("triggers_dependents", models.BooleanField(default=True)),
                (
                    "cause",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("too_late", "Too Late"),
                            ("superseded", "Superseded"),
                            ("overlap", "Overlap"),
                            ("holiday", "Holiday"),
                            ("upstream", "Upstream"),
                            ("disabled", "Disabled"),
                            ("paused", "Paused"),
                            ("draft", "Draft"),
                            ("archived", "Archived"),
                            ("changed", "Changed"),
                            ("deleted", "Deleted"),
                            ("broken", "Broken"),
                        ],
                        max_length=10,
                    ),
                ),
                ("slot_count", models.BigIntegerField(default=1)),
                ("skipped_until", models.DateTimeField(null=True)),
                ("queue", models.CharField(default="default", max_length=100)),
                ("priority", models.SmallIntegerField(default=0)),
                ("pool", models.CharField(blank=True, max_length=100)),
                ("pool_slot", models.SmallIntegerField(null=True)),
                ("not_before", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("expires_at", models.DateTimeField(null=True)),
                ("held", models.BooleanField(default=False)),
                ("parked", models.BooleanField(default=False)),
                ("attempts", models.IntegerField(db_default=0)),
                ("token", models.BigIntegerField(null=True)),
                ("cancelled_by", models.CharField(blank=True, db_default="", max_length=150)),
                ("progress", models.JSONField(null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("causes", models.ManyToManyField(related_name="effects", to="executions.execution")),
                (
                    "pipeline",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="executions",
                        to="pipelines.pipeline",
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
            },
        ),
    ]
