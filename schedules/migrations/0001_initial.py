import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import schedules.models.calendars


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("executions", "0001_initial"),
        ("pipelines", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="BusinessCalendar",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                ("country", models.CharField(blank=True, max_length=60)),
                ("subdivision", models.CharField(blank=True, max_length=60)),
                ("market", models.CharField(blank=True, max_length=20)),
                (
                    "weekend",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.PositiveSmallIntegerField(),
                        default=schedules.models.calendars.saturday_and_sunday,
                        size=None,
                    ),
                ),
                (
                    "holidays",
                    django.contrib.postgres.fields.ArrayField(base_field=models.DateField(), default=list, size=None),
                ),
                (
                    "working_days",
                    django.contrib.postgres.fields.ArrayField(base_field=models.DateField(), default=list, size=None),
                ),
            ],
            options={
                "verbose_name": "calendar",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(blank=True, max_length=100)),
                ("description", models.TextField(blank=True)),
                ("enabled", models.BooleanField(default=True)),
                ("from_file", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("kind", models.CharField(max_length=11)),
                ("cron", models.TextField(blank=True)),
                ("every", models.CharField(blank=True, max_length=40)),
                ("once", models.DateTimeField(null=True)),
                ("working_day", models.SmallIntegerField(null=True)),
                ("at", models.CharField(blank=True, max_length=8)),
                ("start", models.DateTimeField(null=True)),
                ("end", models.DateTimeField(null=True)),
                ("timezone", models.CharField(default="UTC", max_length=64)),
                ("non_working_days", models.CharField(blank=True, max_length=8)),
                ("waits", models.BooleanField(default=False)),
                ("require", models.CharField(default="any", max_length=3)),
                ("outcome", models.CharField(default="succeeded", max_length=9)),
                ("within", models.DurationField(null=True)),
                ("tolerance", models.DurationField(null=True)),
                ("catch_up", models.CharField(default="latest", max_length=6)),
                ("overlap", models.CharField(default="queue_one", max_length=9)),
                ("jitter", models.DurationField(null=True)),
                ("params", models.JSONField(default=dict)),
                ("notify_on_failure", models.BooleanField(default=False)),
                (
                    "notify",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("ready_by", models.CharField(blank=True, max_length=8)),
                ("idle", models.CharField(blank=True, max_length=8)),
                ("idle_note", models.CharField(blank=True, db_default="", max_length=200)),
                ("error", models.TextField(blank=True)),
                ("failing", models.BooleanField(default=False)),
                ("anchor", models.DateTimeField(null=True)),
                ("timed_since", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("accounted_until", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("next_slot", models.DateTimeField(null=True)),
                ("next_fire_at", models.DateTimeField(null=True)),
                ("window_origin", models.DateTimeField(null=True)),
                (
                    "calendar",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="rules",
                        to="schedules.businesscalendar",
                    ),
                ),
                (
                    "notify_user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "pipeline",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="rules", to="pipelines.pipeline"
                    ),
                ),
            ],
            options={
                "verbose_name": "schedule",
            },
        ),
        migrations.CreateModel(
            name="Backfill",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_slot", models.DateTimeField()),
                ("last_slot", models.DateTimeField()),
                ("total", models.PositiveIntegerField()),
                ("first_run_id", models.BigIntegerField()),
                ("last_run_id", models.BigIntegerField()),
                ("started_by", models.CharField(max_length=150)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "pipeline",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="backfills", to="pipelines.pipeline"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Deadline",
            fields=[
                (
                    "rule",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="deadline",
                        serialize=False,
                        to="schedules.rule",
                    ),
                ),
                ("due_at", models.DateTimeField(db_index=True)),
                ("warned_for", models.DateField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Upstream",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "pipeline",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="dependents", to="pipelines.pipeline"
                    ),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="upstreams",
                        to="schedules.rule",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Arrival",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("date", models.DateField()),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="arrivals", to="executions.execution"
                    ),
                ),
                (
                    "upstream",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="arrivals",
                        to="schedules.upstream",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="rule",
            index=models.Index(
                condition=models.Q(("next_fire_at__isnull", False)), fields=["next_fire_at"], name="rule_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="rule",
            constraint=models.UniqueConstraint(
                condition=models.Q(("name", ""), _negated=True),
                fields=("pipeline", "name"),
                name="rule_name_in_pipeline",
            ),
        ),
        migrations.AddConstraint(
            model_name="rule",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("next_fire_at", None), models.Q(("enabled", True), ("error", ""), ("idle", "")), _connector="OR"
                ),
                name="only_live_rules_fire",
            ),
        ),
        migrations.AddConstraint(
            model_name="upstream",
            constraint=models.UniqueConstraint(fields=("rule", "pipeline"), name="upstream_once_in_rule"),
        ),
        migrations.AddConstraint(
            model_name="arrival",
            constraint=models.UniqueConstraint(fields=("upstream", "date"), name="one_arrival_per_day"),
        ),
    ]
