"""Replace the step indexes in step records, checkpoints and run progress by step ids, and rename their JSON keys.

The ids come from the raw JSON of each version, so no step type needs to be installed. The names of saved table
directories and the staged state of checkpoints are unchanged, so failed runs can still be resumed.
"""

import json
from typing import Any

from django.db import migrations


def build_checkpoint_sql(value: str) -> str:
    return f"""jsonb_build_object(
        'step_id', step_ids[({value} ->> 'step')::int + 1],
        'tables_directory', coalesce({value} -> 'tables', '""'),
        'staged_state', coalesce({value} -> 'state', '{{}}'),
        'state_digest', coalesce({value} -> 'basis', '""'))"""


CONVERT_ATTEMPTS = f"""
UPDATE executions_attempt attempt
SET steps = (
        SELECT coalesce(jsonb_agg(
            (record - 'index') || jsonb_build_object('step_id', step_ids[(record ->> 'index')::int + 1])
            ORDER BY position), '[]')
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS element (record, position)),
    committed_checkpoint = CASE
        WHEN jsonb_typeof(committed_checkpoint) = 'object' THEN {build_checkpoint_sql("committed_checkpoint")} END
FROM executions_run run JOIN executions_version_step_ids USING (version_id)
WHERE run.id = attempt.run_id AND (steps <> '[]' OR committed_checkpoint IS NOT NULL)
"""

# A `retried_step` of -1 selects the element before the first, which is NULL.
CONVERT_RUNS = f"""
UPDATE executions_run run
SET progress = jsonb_build_object(
    'resume_checkpoint', {build_checkpoint_sql("progress -> 'start'")},
    'committed_checkpoint', {build_checkpoint_sql("progress -> 'floor'")},
    'retry_count', coalesce(progress -> 'retries', '0'),
    'retried_step_id', step_ids[(progress ->> 'retried_step')::int + 1],
    'step_retry_count', coalesce(progress -> 'step_retries', '0'),
    'lost_attempt_count', coalesce(progress -> 'losses', '0'))
FROM executions_version_step_ids version
WHERE version.version_id = run.version_id AND jsonb_typeof(progress) = 'object'
"""


def convert_step_indexes(apps: Any, schema_editor: Any) -> None:
    with schema_editor.connection.cursor() as cursor:
        cursor.execute("CREATE TABLE executions_version_step_ids (version_id bigint PRIMARY KEY, step_ids text[])")
        # Parsed in Python, because PostgreSQL's JSON functions reject a definition that contains an escaped NUL.
        cursor.execute("DECLARE versions NO SCROLL CURSOR FOR SELECT id, definition FROM pipelines_pipelineversion")
        while cursor.execute("FETCH 500 FROM versions") and (rows := cursor.fetchall()):
            with cursor.copy("COPY executions_version_step_ids FROM STDIN") as copy:
                for version_id, definition in rows:
                    steps = json.loads(definition).get("steps", [])
                    copy.write_row((version_id, [step.get("step_id") or step["id"] for step in steps]))
        cursor.execute("CLOSE versions")
        # After a restore no table has statistics yet.
        cursor.execute("ANALYZE executions_version_step_ids, executions_run (version_id), executions_attempt (run_id)")
        cursor.execute(CONVERT_ATTEMPTS)
        cursor.execute(CONVERT_RUNS)
        cursor.execute("DROP TABLE executions_version_step_ids")


class Migration(migrations.Migration):
    # The model state is consistent only once both apps have renamed their models.
    dependencies = [("executions", "0005_rename_execution_to_run"), ("schedules", "0003_rename_rule_to_schedule")]

    operations = [
        # A restore runs all migrations in one transaction, where pending foreign key checks would block ALTER TABLE.
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE"),
        migrations.RunPython(convert_step_indexes),
        # Previews expire within minutes, and their definitions have no step ids to convert to.
        migrations.RunSQL("DELETE FROM executions_preview"),
    ]
