"""Convert the error of a schedule that is set aside from a sentence to a reason: a code with arguments."""

from django.db import migrations, models

CONVERT_ERRORS = """
UPDATE schedules_rule SET error = CASE error_text
    WHEN 'A pipeline that it depends on was deleted. Check the schedule and save it again.'
    THEN jsonb_build_object('code', 'upstream_deleted')
    ELSE jsonb_build_object('code', 'schedule_error', 'arguments', jsonb_build_object('message', error_text)) END
WHERE error_text <> ''
"""


class Migration(migrations.Migration):
    dependencies = [("schedules", "0001_initial")]

    operations = [
        # A restore inserts rows in this transaction, and ALTER TABLE rejects a table with pending trigger events.
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE"),
        migrations.RemoveConstraint("rule", "only_live_rules_fire"),
        migrations.RenameField("rule", "error", "error_text"),
        migrations.AddField("rule", "error", models.JSONField(blank=True, db_default={})),
        migrations.RunSQL(CONVERT_ERRORS),
        migrations.RemoveField("rule", "error_text"),
        migrations.AddConstraint(
            "rule",
            models.CheckConstraint(
                condition=models.Q(next_fire_at=None) | models.Q(enabled=True, idle="", error={}),
                name="only_live_rules_fire",
            ),
        ),
    ]
