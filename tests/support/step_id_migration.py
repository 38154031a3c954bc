import json
from importlib import import_module

from django.apps import apps
from django.db import connection

from pipelines.models import PipelineState, PipelineVersion
from pipelines.step_ids import remove_step_ids


def run_step_id_migration():
    """Reduce the stored data to its form before the migration, and migrate it in the test's transaction."""
    for version in PipelineVersion.objects.all():
        version.definition = json.dumps(remove_step_ids(json.loads(version.definition)))
        version.save()
    PipelineState.objects.filter(key__regex="^(step|owner):").delete()
    migration = import_module("pipelines.migrations.0002_step_ids").Migration("0002_step_ids", "pipelines")
    with connection.schema_editor() as editor:
        for operation in migration.operations:
            operation.code(apps, editor)
