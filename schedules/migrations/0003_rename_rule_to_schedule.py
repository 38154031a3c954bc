import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("schedules", "0002_error_codes"), ("executions", "0005_rename_execution_to_run")]

    operations = [
        migrations.RenameModel("Rule", "Schedule"),
        migrations.RenameModel("Arrival", "UpstreamEvent"),
        migrations.RenameField("schedule", "accounted_until", "processed_until"),
        migrations.RenameField("schedule", "timed_since", "timing_changed_at"),
        migrations.RenameField("schedule", "idle", "inactive_cause"),
        migrations.RenameField("schedule", "idle_note", "inactive_note"),
        migrations.RenameField("schedule", "waits", "has_wait_condition"),
        migrations.RenameField("upstream", "rule", "schedule"),
        migrations.RenameField("deadline", "rule", "schedule"),
        migrations.RenameField("upstreamevent", "execution", "run"),
        # PostgreSQL's indexes and constraints follow a renamed column, so none is rebuilt.
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    "ALTER TABLE schedules_schedule RENAME CONSTRAINT only_live_rules_fire TO only_live_schedules_fire",
                    "ALTER TABLE schedules_schedule RENAME CONSTRAINT only_live_schedules_fire TO only_live_rules_fire",
                ),
                migrations.RunSQL(
                    "ALTER INDEX rule_name_in_pipeline RENAME TO schedule_name_in_pipeline",
                    "ALTER INDEX schedule_name_in_pipeline RENAME TO rule_name_in_pipeline",
                ),
                migrations.RunSQL(
                    "ALTER TABLE schedules_upstream "
                    "RENAME CONSTRAINT upstream_once_in_rule TO upstream_once_in_schedule",
                    "ALTER TABLE schedules_upstream "
                    "RENAME CONSTRAINT upstream_once_in_schedule TO upstream_once_in_rule",
                ),
                migrations.RunSQL(
                    "ALTER INDEX rule_due RENAME TO schedule_due", "ALTER INDEX schedule_due RENAME TO rule_due"
                ),
            ],
            state_operations=[
                migrations.RemoveConstraint(model_name="schedule", name="rule_name_in_pipeline"),
                migrations.RemoveConstraint(model_name="schedule", name="only_live_rules_fire"),
                migrations.RemoveConstraint(model_name="upstream", name="upstream_once_in_rule"),
                migrations.RenameIndex(model_name="schedule", new_name="schedule_due", old_name="rule_due"),
                migrations.AlterField(
                    model_name="schedule",
                    name="calendar",
                    field=models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="schedules",
                        to="schedules.businesscalendar",
                    ),
                ),
                migrations.AlterField(
                    model_name="schedule",
                    name="pipeline",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="schedules", to="pipelines.pipeline"
                    ),
                ),
                migrations.AlterField(
                    model_name="upstreamevent",
                    name="run",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="upstream_events", to="executions.run"
                    ),
                ),
                migrations.AlterField(
                    model_name="upstreamevent",
                    name="upstream",
                    field=models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="upstream_events",
                        to="schedules.upstream",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="schedule",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("name", ""), _negated=True),
                        fields=("pipeline", "name"),
                        name="schedule_name_in_pipeline",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="schedule",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            ("next_fire_at", None),
                            models.Q(("enabled", True), ("error", {}), ("inactive_cause", "")),
                            _connector="OR",
                        ),
                        name="only_live_schedules_fire",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="upstream",
                    constraint=models.UniqueConstraint(
                        fields=("schedule", "pipeline"), name="upstream_once_in_schedule"
                    ),
                ),
            ],
        ),
    ]
