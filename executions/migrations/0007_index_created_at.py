from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("executions", "0006_step_ids_in_records"),
        ("pipelines", "0003_rename_columns"),
        ("schedules", "0003_rename_rule_to_schedule"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["created_at", "id"], name="run_created"),
        ),
    ]
