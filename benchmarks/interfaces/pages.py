import statistics
import time

import httpx

from benchmarks.history import can_format, get_visible_ids

PAGES = """
/ /dependencies/ /projects/ /projects/{project}/ /projects/{project}/schedules/ /projects/{project}/runs/
/pipelines/ /pipelines/?q=nothing /pipelines/{pipeline}/ /pipelines/{pipeline}/runs/ /pipelines/{pipeline}/why/
/schedules/ /schedules/?status=Active /schedules/?status=Failed /schedules/?status=Blocked /schedules/?q=nothing
/schedules/{schedule}/ /schedules/{schedule}/?status=cancelled /schedules/{schedule}/why/
/runs/ /runs/?status=failed /runs/?status=cancelled /runs/?source=API /runs/?last=2020-01-01 /runs/{run}/
/runs/?status=queued
"""


def measure_pages(installation, name):
    """Yield the median seconds of five requests for each page, signed in as the account `name`."""
    ids = get_visible_ids(installation, name)
    with httpx.Client(base_url=installation.url, timeout=60, trust_env=False) as client:
        token = client.get("/login/").cookies["csrftoken"]
        form = {"username": name, "password": installation.admin_password, "csrfmiddlewaretoken": token}
        client.post("/login/", data=form)
        for page in PAGES.split():
            if can_format(page, ids):
                yield f"Page {page}", statistics.median(_measure_request(client, page.format(**ids)) for _ in range(5))


def measure_metrics(installation):
    headers = {"Authorization": f"Bearer {installation.env['PIPEBEAT_METRICS_TOKEN']}"}
    with httpx.Client(base_url=installation.url, headers=headers, timeout=60, trust_env=False) as client:
        yield "Metrics", statistics.median(_measure_request(client, "/metrics") for _ in range(5))


def _measure_request(client, path):
    start_time = time.perf_counter()
    client.get(path).raise_for_status()
    return time.perf_counter() - start_time
