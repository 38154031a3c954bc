from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import pipelines.models.projects


def create_hash_keys(apps: Any, schema_editor: Any) -> None:
    key_model = apps.get_model("pipelines", "ProjectHashKey")
    project_ids = apps.get_model("pipelines", "Project").objects.values_list("pk", flat=True)
    key_model.objects.bulk_create([key_model(project_id=project_id) for project_id in project_ids], batch_size=1000)


class Migration(migrations.Migration):
    dependencies = [
        ("pipelines", "0004_installation_identifier"),
    ]

    operations = [
        migrations.CreateModel(
            name="ProjectHashKey",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="pipelines.project",
                    ),
                ),
                ("key", models.BinaryField(default=pipelines.models.projects.generate_hash_key)),
            ],
        ),
        migrations.RunPython(create_hash_keys, migrations.RunPython.noop),
    ]
