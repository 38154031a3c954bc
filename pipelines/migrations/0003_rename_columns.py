from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("pipelines", "0002_step_ids"),
        ("executions", "0004_reason_codes"),
        ("schedules", "0002_error_codes"),
    ]

    operations = [
        migrations.RenameField("pipeline", "watched", "has_success_listeners"),
    ]
