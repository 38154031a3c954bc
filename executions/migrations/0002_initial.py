import django.db.models.deletion
import django.db.models.lookups
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("executions", "0001_initial"),
        ("pipelines", "0001_initial"),
        ("schedules", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="execution",
            name="rule",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="executions",
                to="schedules.rule",
            ),
        ),
        migrations.AddField(
            model_name="execution",
            name="version",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="pipelines.pipelineversion",
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="execution",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="tries",
                to="executions.execution",
            ),
        ),
        migrations.AddField(
            model_name="preview",
            name="asked_by",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="preview",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="pipelines.project"
            ),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["rule_id", "send_at"], name="alert_of_rule"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(condition=models.Q(("read_at", None)), fields=["recipient"], name="alert_unread"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["last_at"], name="alert_last_at"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="delivery_due"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("status", "queued"), ("held", False), ("parked", False)),
                fields=["queue", "pool", "-priority", "not_before", "id"],
                name="run_line",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("status", "queued")),
                fields=["parked", "pipeline", "-priority", "id"],
                name="run_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("status", "queued"), ("expires_at__isnull", False)),
                fields=["expires_at"],
                name="run_expiry",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(fields=["pipeline", "id", "status", "source"], name="run_of_pipeline"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(fields=["rule", "scheduled_for"], name="run_of_rule"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("status__in", ("failed", "cancelled", "skipped"))),
                fields=["status", "id", "pipeline"],
                name="run_unusual_end",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("source", "SCHEDULE"), _negated=True),
                fields=["source", "id", "pipeline"],
                name="run_unscheduled",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("status", "succeeded")), fields=["pipeline", "date"], name="run_success_by_day"
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["finished_at", "status"],
                name="run_finished",
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.UniqueConstraint(
                condition=models.Q(("source", "SCHEDULE")), fields=("rule", "scheduled_for"), name="one_run_per_slot"
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "running")), fields=("pipeline",), name="one_running_per_pipeline"
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.UniqueConstraint(
                condition=models.Q(("pool_slot__isnull", False)),
                fields=("pool", "pool_slot"),
                name="one_run_per_pool_place",
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("pipeline", "idempotency_key"),
                name="one_run_per_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.CheckConstraint(
                condition=django.db.models.lookups.Exact(
                    django.db.models.lookups.IsNull(models.F("finished_at"), True),
                    models.ExpressionWrapper(
                        models.Q(("status", "queued"), ("status", "running"), _connector="OR"), models.BooleanField()
                    ),
                ),
                name="finished_when_final",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("execution", "number"), name="attempt_number_in_run"),
        ),
    ]
