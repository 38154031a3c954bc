"""An installation with short leases and one project, and the questions that fault tests ask of it."""

import psutil

from tests.support.polling import wait_until
from tests.system.steps import read_events

LEASE = 2
PATIENCE = 60


def pipeline(name, *functions, **options):
    steps = [{"type": "python", "function": f"tests.system.steps:{function}"} for function in functions]
    return {"name": name, "steps": steps, **options}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Fleet:
    def __init__(self, installation):
        self.installation = installation
        self.files = installation.get_project_directory("p")

    def __getattr__(self, name):
        return getattr(self.installation, name)

    def define(self, *pipelines, **top_level):
        self.apply_definition({"project": "p", "pipelines": list(pipelines), **top_level})

    def trigger(self, *names):
        """Returns the runs' ids."""
        printed = self.run_python(f"""
            from executions.services.run_control import trigger_run
            from pipelines.access import Actor
            from pipelines.models import Pipeline
            for name in {names!r}:
                print(trigger_run(Actor.system(), Pipeline.objects.get(name=name)).pk)
        """)
        return [int(line) for line in printed.split()]

    def events(self, kind=None):
        return [event for event in read_events(self.files) if kind in (None, event[2])]

    def wait_for_events(self, kind, count=1):
        wait_until(lambda: len(self.events(kind)) >= count, PATIENCE)
        return self.events(kind)

    def release(self):
        (self.files / "release").touch()

    def count(self, condition):
        return self.query_value(f"SELECT count(*) FROM executions_run WHERE {condition}")

    def wait_for_runs(self, condition, count=1):
        wait_until(lambda: self.count(condition) >= count, PATIENCE)

    def ended(self, run_id):
        self.wait_for_runs(f"id = {run_id} AND finished_at IS NOT NULL")
        return self.execute_sql("SELECT * FROM executions_run WHERE id = %s", [run_id])[0]

    def attempts(self, run_id):
        rows = self.execute_sql("SELECT status FROM executions_attempt WHERE run_id = %s ORDER BY number", [run_id])
        return [row["status"] for row in rows]

    def node(self, process):
        rows = self.execute_sql("SELECT * FROM executions_node WHERE pid = %s", [process.pid])
        return rows[0] if rows else {}

    def outlive_leases(self, process, leases):
        """Wait until the process has kept up its heartbeat for that long, and so has had its chance to reap."""
        since = self.query_value("SELECT now()")
        query = "SELECT heartbeat_at > %s + %s * interval '1 second' FROM executions_node WHERE pid = %s"
        wait_until(lambda: self.query_value(query, [since, leases * LEASE, process.pid]), PATIENCE)

    def subprocess_is_gone(self):
        return wait_until(lambda: is_gone(int((self.files / "subprocess").read_text())))
