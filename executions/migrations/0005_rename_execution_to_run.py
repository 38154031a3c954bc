import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("pipelines", "0002_step_ids"),
        ("executions", "0004_reason_codes"),
        ("schedules", "0002_error_codes"),
    ]

    operations = [
        migrations.RenameModel("Execution", "Run"),
        migrations.RenameField("run", "rule", "schedule"),
        migrations.RenameField("run", "parked", "is_blocked_by_backlog"),
        migrations.RenameField("run", "held", "is_waiting_for_upstream"),
        migrations.RenameField("run", "attempts", "attempt_count"),
        migrations.RenameField("run", "token", "fencing_token"),
        migrations.RenameField("attempt", "execution", "run"),
        migrations.RenameField("attempt", "token", "fencing_token"),
        migrations.RenameField("attempt", "floor", "committed_checkpoint"),
        migrations.RenameField("delivery", "tries", "attempt_count"),
        migrations.RenameField("delivery", "token", "fencing_token"),
        migrations.RenameField("alert", "rule_id", "schedule_id"),
        migrations.RenameField("preview", "asked_by", "requested_by"),
        # PostgreSQL's indexes and constraints follow a renamed column, so none is rebuilt.
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    "ALTER INDEX alert_of_rule RENAME TO alert_of_schedule",
                    "ALTER INDEX alert_of_schedule RENAME TO alert_of_rule",
                ),
                migrations.RunSQL(
                    "ALTER INDEX run_of_rule RENAME TO run_of_schedule",
                    "ALTER INDEX run_of_schedule RENAME TO run_of_rule",
                ),
            ],
            state_operations=[
                migrations.RemoveConstraint(model_name="attempt", name="attempt_number_in_run"),
                migrations.RemoveConstraint(model_name="run", name="one_run_per_slot"),
                migrations.RemoveIndex(model_name="alert", name="alert_of_rule"),
                migrations.RemoveIndex(model_name="run", name="run_line"),
                migrations.RemoveIndex(model_name="run", name="run_waiting"),
                migrations.RemoveIndex(model_name="run", name="run_of_rule"),
                migrations.AlterField(
                    model_name="attempt",
                    name="run",
                    field=models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="executions.run",
                    ),
                ),
                migrations.AlterField(
                    model_name="run",
                    name="pipeline",
                    field=models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="pipelines.pipeline",
                    ),
                ),
                migrations.AlterField(
                    model_name="run",
                    name="schedule",
                    field=models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="runs",
                        to="schedules.schedule",
                    ),
                ),
                migrations.AddIndex(
                    model_name="alert", index=models.Index(fields=["schedule_id", "send_at"], name="alert_of_schedule")
                ),
                migrations.AddIndex(
                    model_name="run",
                    index=models.Index(
                        condition=models.Q(
                            ("status", "queued"), ("is_blocked_by_backlog", False), ("is_waiting_for_upstream", False)
                        ),
                        fields=["queue", "pool", "-priority", "not_before", "id"],
                        name="run_line",
                    ),
                ),
                migrations.AddIndex(
                    model_name="run",
                    index=models.Index(
                        condition=models.Q(("status", "queued")),
                        fields=["is_blocked_by_backlog", "pipeline", "-priority", "id"],
                        name="run_waiting",
                    ),
                ),
                migrations.AddIndex(
                    model_name="run", index=models.Index(fields=["schedule", "scheduled_for"], name="run_of_schedule")
                ),
                migrations.AddConstraint(
                    model_name="attempt",
                    constraint=models.UniqueConstraint(fields=("run", "number"), name="attempt_number_in_run"),
                ),
                migrations.AddConstraint(
                    model_name="run",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("source", "SCHEDULE")),
                        fields=("schedule", "scheduled_for"),
                        name="one_run_per_slot",
                    ),
                ),
            ],
        ),
    ]
