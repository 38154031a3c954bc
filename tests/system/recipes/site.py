"""An installation that runs the definition files in docs/recipes unmodified."""

import json
from pathlib import Path

from tests.support.polling import wait_until

RECIPES = Path(__file__).parents[3] / "docs" / "recipes"
SECRET_OPTIONS = {"password", "token", "secret_key", "secret_path"}


class Site:
    def __init__(self, installation, warehouse, mail, web):
        self.installation, self.warehouse, self.mail, self.web = installation, warehouse, mail, web
        self.run_cli = installation.run_cli
        self.execute_sql, self.query_value = installation.execute_sql, installation.query_value

    def create_connection(self, project, name, kind, options):
        """Uses `pipebeat connections set`, passing secrets in environment variables."""
        secrets = {key: value for key, value in options.items() if key in SECRET_OPTIONS}
        option_arguments = [f"{key}={value}" for key, value in options.items() if key not in secrets]
        secret_arguments = [f"--secret-env={key}={key.upper()}" for key in secrets]
        env = {key.upper(): value for key, value in secrets.items()}
        self.run_cli(
            "connections",
            "set",
            name,
            "--kind",
            kind,
            *option_arguments,
            *secret_arguments,
            "--project",
            project,
            env=env,
        )

    def create_project(self, project):
        self.run_cli("projects", "create", project)
        self.create_connection(project, "warehouse", "postgresql", self.warehouse.options)

    def apply_recipes(self, *names):
        self.run_cli("apply", *(RECIPES / f"{name}.yaml" for name in names))

    def run_and_wait(self, *arguments, command="run"):
        """Returns the `--json` output of the finished run."""
        return json.loads(self.run_cli(command, *arguments, "--wait", "--json", check=False).stdout)

    def make_due(self, pipeline, slot, last_slot=None):
        """Simulates a Beat outage since just before the past `slot`. The schedule ends at `last_slot`, or `slot`."""
        self.execute_sql(
            """
            UPDATE schedules_schedule SET next_slot = %(slot)s, next_fire_at = %(slot)s, created_at = before,
                timing_changed_at = before, processed_until = before, "end" = %(last)s
            FROM (SELECT %(slot)s - interval '1 second' AS before) AS just
            WHERE pipeline_id = (SELECT id FROM pipelines_pipeline WHERE name = %(pipeline)s)
            """,
            {"slot": slot, "last": last_slot or slot, "pipeline": pipeline},
        )

    def wait_for_run(self, condition, *values):
        query = f"SELECT * FROM executions_run WHERE {condition} ORDER BY id"
        return wait_until(lambda: self.execute_sql(query, values), 60)[0]
