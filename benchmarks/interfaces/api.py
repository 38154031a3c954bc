import statistics
import time
from collections import defaultdict

import httpx

from benchmarks.history import can_format, delete_queued_runs, get_visible_ids

REPEATS = 7
TOKEN_SCRIPT = """
from django.contrib.auth.models import User
from pipelines.access import Actor
from pipebeat.accounts.tokens import create_token
print(create_token(Actor.system(), User.objects.get(username={!r}), "benchmark")[1])
"""
READ_PATHS = """
/runs /runs?status=failed /runs?status=cancelled /runs?source=API /runs?before={middle} /runs?project={project}
/runs?pipeline={project}/{name} /runs?limit=1000 /runs/{run} /runs/{run}/log /schedules /schedules?enabled=false
/schedules/{schedule} /schedules/{schedule}/runs /schedules/{schedule}/runs?status=cancelled
/pipelines /pipelines/{project}/{name}
/pipelines/{project}/{name}/why /pipelines/{project}/{name}/versions /pipelines/{project}/{name}/backfills /projects
/projects/{project}/export /projects/{project}/files /timezones /inbox /connections /pools /tokens /audit /workers
/queues /users /runs?status=queued
"""
DAILY = {"cron": "0 6 * * *"}
# Each repetition reverts its changes to schedules and pipelines, so that the next can repeat them.
WRITE_REQUESTS = [
    ("POST", "/pipelines/{project}/{name}/runs", None),
    ("POST", "/runs/{run}/again", None),
    ("POST", "/schedules/preview", DAILY),
    ("POST", "/pipelines/{project}/{name}/backfills/plan", {"start": "2025-01-01", "end": "2025-01-31"}),
    ("POST", "/pipelines/{project}/{name}/schedules", DAILY),
    ("DELETE", "/schedules/{created_id}", None),
    ("POST", "/pipelines/{project}/{name}/pause", None),
    ("POST", "/pipelines/{project}/{name}/resume", None),
    ("POST", "/schedules/{schedule}/disable", None),
    ("POST", "/schedules/{schedule}/enable", None),
]


def measure_api_calls(installation, account):
    """Return the median seconds of each request that `account` is permitted to send."""
    rows = get_visible_ids(installation, account)
    rows |= installation.execute_sql(
        """SELECT j.name AS project, p.name, (now() - interval '15 days')::date AS middle
           FROM pipelines_pipeline p JOIN pipelines_project j ON j.id = p.project_id WHERE p.id = %s""",
        [rows["pipeline"]],
    )[0]
    headers = {"Authorization": f"Bearer {installation.run_python(TOKEN_SCRIPT.format(account)).strip()}"}
    calls = [("GET", path, None) for path in READ_PATHS.split()] * REPEATS + WRITE_REQUESTS * REPEATS
    times = defaultdict(list)
    with httpx.Client(base_url=f"{installation.url}/api/v1", headers=headers, timeout=60, trust_env=False) as client:
        for method, path, body in calls:
            if can_format(path, rows):
                start_time = time.perf_counter()
                response = client.request(method, path.format(**rows), json=body)
                if response.status_code != 403 and response.raise_for_status():
                    times[f"API {method} {path}"].append(time.perf_counter() - start_time)
                if response.status_code == 201:
                    rows["created_id"] = response.json()["id"]
    delete_queued_runs(installation)
    return [(name, statistics.median(durations)) for name, durations in times.items()]
