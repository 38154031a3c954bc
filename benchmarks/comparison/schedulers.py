import json
import subprocess
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from pipebeat.local.processes import kill_process_tree
from tests.system.installation import Installation
from tests.system.launcher import ROOT

PROGRAMS_DIRECTORY = Path(__file__).parent / "programs"
VENVS_DIRECTORY = Path(__file__).parents[2] / ".venv" / "peers"
CONCURRENCY = 2
STEPS = [{"type": "python", "function": f"step_log:run_{name}_step"} for name in ("first", "second", "third")]


class Scheduler:
    """A scheduler under test.

    `start(jobs)` takes (name, due timestamp) pairs. `estimate_setup_seconds` estimates the time to load them and start.
    """

    def __enter__(self):
        self.installation = Installation(durable=True, spawn_interpreter=True).__enter__()
        self.step_log_path = self.installation.directory / "steps.log"
        self.step_log_path.touch()
        self.installation.env |= {
            "BENCH_STEP_LOG": str(self.step_log_path),
            "PYTHONPATH": f"{PROGRAMS_DIRECTORY}:{ROOT}",
        }
        return self

    def __exit__(self, *exception):
        if exception[0]:
            print(self.installation.read_logs(), file=sys.stderr)
        self.installation.__exit__(*exception)

    def read_step_times(self):
        """Return the earliest timestamp by step number and job name."""
        times = defaultdict(dict)
        for line in self.step_log_path.read_text().split("\n")[:-1]:
            name, step, timestamp = line.split()
            times[int(step)].setdefault(name, float(timestamp))
        return times

    def wait_for_jobs(self, names, deadline):
        """Poll at long intervals, to leave the CPU to the scheduler under test."""
        while time.time() < deadline and not names <= self.read_step_times()[3].keys():
            time.sleep(min(1 + len(names) / 5000, max(deadline - time.time(), 0)))
        return self.read_step_times()


class Pipebeat(Scheduler):
    name = "Pipebeat"

    def estimate_setup_seconds(self, jobs):
        return 5 + jobs / 1000

    def start(self, jobs, watch_edits=False, extra_pipelines=()):
        schedules = defaultdict(list)
        for name, due in jobs:
            # Each 100 idle schedules share one pipeline.
            pipeline = name[:-2] if name.startswith("idle") else name
            schedules[pipeline].append({"every": "1 day", "start": datetime.fromtimestamp(due, UTC).isoformat()})
        pipelines = [
            {"name": name, "steps": STEPS, "schedules": definitions} for name, definitions in schedules.items()
        ]
        size = max(len(pipelines) * 10_000 // len(jobs), 1)
        for start_index in range(0, len(pipelines), size):
            self.apply(pipelines[start_index : start_index + size])
        if extra_pipelines:
            self.apply(extra_pipelines)
        self.installation.start_beat()
        self.installation.start_worker(CONCURRENCY)

    def apply(self, pipelines):
        self.installation.apply_definition(
            json.dumps({"project": "bench", "pools": {"source": 1}, "pipelines": list(pipelines)})
        )

    def edit(self, job_count):
        self.apply({"name": f"edit{index}", "steps": STEPS} for index in range(job_count))
        self.installation.run_python(f"""
            from step_log import measure_edits
            from pipelines.access import Actor
            from pipelines.models import Pipeline
            from schedules.definition import ScheduleDefinition
            from schedules.services.schedules import save_schedule

            actor, daily = Actor.system(), ScheduleDefinition(every="1 day")
            def make_due(name):
                save_schedule(actor, Pipeline.objects.get_by_full_name(actor, f"bench/{{name}}"), daily)

            measure_edits({job_count}, make_due)
        """)


class Peer(Scheduler):
    def __enter__(self):
        self.python = self.install()
        super().__enter__()
        database = self.installation.postgres.create_database("peer", "template0")
        socket = self.installation.redis_url.removeprefix("unix://").partition("?")[0]
        self.env = self.installation.env | {"BENCH_BROKER_URL": f"redis+socket://{socket}", "C_FORCE_ROOT": "1"}
        self.env["BENCH_DATABASE_URL"] = self.build_database_url(database)
        self.processes = []
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            kill_process_tree(process.pid)
            process.wait()
        super().__exit__(*exception)

    def install(self):
        python = VENVS_DIRECTORY / self.name / "bin" / "python"
        if not (marker_path := VENVS_DIRECTORY / self.name / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", VENVS_DIRECTORY / self.name], check=True)
            subprocess.run([python, "-m", "pip", "install", "-qq", *self.requirements], check=True)
            marker_path.touch()
        return python

    def build_database_url(self, url):
        return url

    def start_program(self, *arguments):
        log = (self.installation.directory / "peer.log").open("a")
        command = [self.python, PROGRAMS_DIRECTORY / f"{self.name.lower()}_peer.py", *map(str, arguments)]
        with log:
            self.processes.append(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))
        return self.processes[-1]

    def run_program(self, *arguments):
        if self.start_program(*arguments).wait(300):
            raise RuntimeError((self.installation.directory / "peer.log").read_text())

    def start(self, jobs, watch_edits=False):
        if watch_edits:
            self.env["BENCH_POLL_SECONDS"] = "0.1"
        path = self.installation.directory / "jobs.json"
        path.write_text(json.dumps(jobs))
        self.serve(path)

    def edit(self, job_count):
        self.run_program("edit", job_count)


class Celery(Peer):
    name = "Celery"
    requirements = (
        "celery[redis]",
        "django-celery-beat",
        "django-celery-results",
        "dj-database-url",
        "psycopg[binary]",
    )

    def estimate_setup_seconds(self, jobs):
        return 6 + jobs / 1000

    def serve(self, path):
        self.run_program("load", path)
        self.start_program("worker", CONCURRENCY)
        self.start_program("beat", "")


class Dbos(Peer):
    name = "DBOS"
    requirements = ("dbos",)

    def estimate_setup_seconds(self, jobs):
        return 5 + jobs / 400

    def build_database_url(self, url):
        account, _, host = url.partition("@")
        return f"{account}@/peer?host={host.partition(':')[0]}"

    def serve(self, path):
        self.start_program("serve", path)


SCHEDULERS = (Pipebeat, Celery, Dbos)
