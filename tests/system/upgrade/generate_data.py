"""Writes `data/` by running commit 5da3f2c. The output is committed, so the tests need no copy of that commit.

    mkdir /tmp/5da3f2c && git archive 5da3f2c | tar -x -C /tmp/5da3f2c
    python -m tests.system.upgrade.generate_data /tmp/5da3f2c

Never generate the data with later code: the tests exist to open what that release stored.
"""

import importlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import psycopg

from tests.support.polling import wait_until
from tests.system.public_surface.deployment import TIMEOUT_SECONDS, Deployment
from tests.system.upgrade import stored_data
from tests.system.upgrade.stored_data import DATA_DIRECTORY, execute_sqlite

# The path appears in the stored connections, so it is fixed.
WORK_DIRECTORY = Path("/tmp/pipebeat-upgrade-data")
OUTAGE_START = "2026-11-30 00:00+00"
FIRST_MISSED_SLOTS = {
    "sales/failing/yearly": "2026-12-01 06:00+00",
    "sales/outage/hourly": "2026-12-02 00:00+00",
    "sales/outage/strict": "2026-12-04 06:30+00",
    "sales/paused/yearly": "2026-12-05 06:00+00",
    "sales/holidays/december": "2026-12-24 05:00+00",
}
BACKDATE_SQL = """
    UPDATE schedules_rule
    SET created_at = %(start)s, timed_since = %(start)s, accounted_until = %(start)s, next_slot = %(slot)s,
        next_fire_at = CASE WHEN idle = '' THEN %(slot)s::timestamptz END
    WHERE id = %(id)s
"""
SHOP_SQL = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, currency TEXT, updated_at TIMESTAMP);
    INSERT INTO orders VALUES
        (1, 'EUR', '2020-01-01 10:00:00'), (2, 'USD', '2020-01-02 10:00:00'), (3, 'EUR', '2020-01-03 10:00:00');
"""
RATES_CSV = "currency,rate\nEUR,10\nUSD,20\n"


def create_accounts_and_projects(deployment):
    """Returns the tokens' secrets by token name."""
    call_api = deployment.call_api
    for username in ("owner", "viewer"):
        user = {"username": username, "password": stored_data.USER_PASSWORD, "email": f"{username}@example.com"}
        call_api("POST", "/users", user)
    call_api("POST", "/projects", {"name": "sales", "owner": "owner"})
    call_api("POST", "/projects", {"name": "finance"})
    call_api("PUT", "/projects/finance/members/owner", {"role": "viewer"})
    call_api("PUT", "/projects/sales/members/viewer", {"role": "viewer"})
    execute_sqlite(WORK_DIRECTORY / "shop.sqlite", SHOP_SQL)
    execute_sqlite(WORK_DIRECTORY / "warehouse.sqlite", "CREATE TABLE effects (run_id INTEGER)")
    for name in stored_data.DATABASE_NAMES:
        options = {"path": str(WORK_DIRECTORY / f"{name}.sqlite")}
        call_api("PUT", f"/connections/{name}", {"kind": "sqlite", "options": options, "projects": ["sales"]})
    options = {"base_url": "https://crm.example.com", "authentication": "bearer", "token": stored_data.CRM_TOKEN}
    call_api("PUT", "/connections/crm", {"kind": "http", "options": options, "projects": ["sales"]})
    for path, text in {"rates.csv": RATES_CSV, "invoice-rates.csv": RATES_CSV, "inbox/a.csv": "id\n1\n"}.items():
        call_api("PUT", f"/projects/sales/files/{path}", content=text)

    # Version 1 of `combine` has other steps at the same indexes as version 2.
    steps = [{"type": "read_file", "path": "inbox/a.csv"}, {"type": "read_file", "path": "rates.csv", "name": "rates"}]
    call_api("POST", "/projects/sales/pipelines", {"name": "combine", "steps": steps})
    deployment.run_pipeline("sales/combine")
    deployment.run_command("apply", DATA_DIRECTORY / "definition.yaml")
    call_api("PUT", "/pipelines/sales/combine?publish=false", {"name": "combine", "steps": steps[::-1]})
    call_api("POST", "/projects/sales/pipelines?publish=false", {"name": "draft", "steps": steps})
    call_api("POST", "/projects/sales/pipelines", {"name": "archived", "steps": steps})
    call_api("POST", "/pipelines/sales/archived/archive")

    token_requests = [
        {"name": "owner", "user": "owner", "expires_at": "2200-01-01T00:00:00Z"},
        {"name": "viewer", "user": "viewer"},
        {"name": "webhook", "user": "owner", "pipeline": "sales/unserved"},
        {"name": "revoked", "user": "owner"},
    ]
    tokens = {request["name"]: call_api("POST", "/tokens", request) for request in token_requests}
    call_api("DELETE", f"/tokens/{tokens['revoked']['id']}")
    return {"admin": deployment.token} | {name: token["secret"] for name, token in tokens.items()}


def create_manual_runs(deployment):
    deployment.run_pipeline("sales/combine", params={"region": "south"}, idempotency_key=stored_data.IDEMPOTENCY_KEY)
    deployment.run_pipeline("sales/combine", test=True)
    for name in ("delta-named", "delta-unnamed", "delta-query", "delta-manual", "ingest", "inbox", "inbox"):
        deployment.run_pipeline(f"sales/{name}")
    deployment.run_command("watermarks", "sales/delta-manual", "--set", "manual=2")
    deployment.run_pipeline("sales/invoices", "failed")
    deployment.run_pipeline("sales/load-a", scheduled_for=stored_data.PENDING_ARRIVAL_SLOT)
    cancelled_run = deployment.call_api("POST", "/pipelines/sales/unserved/runs", {})
    deployment.call_api("POST", f"/runs/{cancelled_run['id']}/cancel")
    deployment.call_api("POST", "/pipelines/sales/holidays/backfills", {"start": "2024-12-01", "end": "2025-12-31"})


def create_scheduled_runs(deployment):
    """Moves the position of some schedules back to OUTAGE_START, so that Beat finds missed slots."""
    call_api = deployment.call_api
    call_api("POST", "/pipelines/sales/paused/pause", {"reason": "Stocktaking"})
    with psycopg.connect(deployment.environment["PIPEBEAT_DATABASE_URL"]) as connection:
        for schedule in call_api("GET", "/schedules")["items"]:
            if first_slot := FIRST_MISSED_SLOTS.get(f"{schedule['pipeline']}/{schedule['name']}"):
                parameters = {"start": OUTAGE_START, "slot": first_slot, "id": schedule["id"]}
                connection.execute(BACKDATE_SQL, parameters)
    call_api("POST", "/pipelines/sales/paused/resume")
    call_api("POST", "/pipelines/sales/paused/pause", {"reason": "Stocktaking"})
    deployment.start_process("beat")
    wait_until(lambda: deployment.list_runs("sales/holidays")[0]["source"] == "SCHEDULE", TIMEOUT_SECONDS)
    slot = (datetime.now(UTC) + timedelta(seconds=3)).isoformat(timespec="seconds")
    schedule = {"once": slot, "wait_for": [stored_data.HIDDEN_UPSTREAM], "notify_on_failure": True}
    call_api("POST", "/pipelines/sales/held/schedules", schedule)
    call_api("POST", "/pipelines/sales/expired/schedules", schedule | {"tolerance": "5 seconds"})

    def has_only_held_run():
        runs = call_api("GET", "/runs?limit=200")["items"]
        unfinished = [run["pipeline"] for run in runs if not run["finished_at"]]
        return unfinished == ["sales/held"] and deployment.list_runs("sales/expired")

    wait_until(has_only_held_run, TIMEOUT_SECONDS)


def record_responses(deployment):
    """The release's response to each GET request that the tests repeat, by path."""
    responses = {}

    def record_response(path):
        responses[path] = deployment.call_api("GET", path)
        return responses[path]

    for path in ("projects", "connections", "pools", "calendars", "users", "tokens", "schedules"):
        record_response(f"/{path}")
    for path in ("/audit?limit=200", "/pipelines/sales/holidays/backfills", "/projects/sales/files?folder=out"):
        record_response(path)
    record_response("/pipelines?archived=true")
    for project in ("sales", "finance"):
        record_response(f"/projects/{project}/members")
    for pipeline in record_response("/pipelines")["items"]:
        for suffix in ("", "/versions", "/watermarks"):
            record_response(f"/pipelines/{pipeline['project']}/{pipeline['name']}{suffix}")
    for item in record_response("/runs?limit=200")["items"]:
        run = record_response(f"/runs/{item['id']}")
        for attempt in run["tries"]:
            record_response(f"/runs/{run['id']}/log?attempt={attempt['number']}")
        if run["source"] == "SCHEDULE":
            query = f"at={quote(run['scheduled_for'])}&schedule_id={run['schedule_id']}"
            record_response(f"/pipelines/{run['pipeline']}/why?{query}")
    return responses


def write_archives(deployment):
    backup_path = WORK_DIRECTORY / "backup.zip"
    deployment.run_command("backup", backup_path)
    shutil.copyfile(backup_path, DATA_DIRECTORY / "backup.zip")

    pg_dump = Path(os.environ["PIPEBEAT_PROGRAMS"], "bin", "pg_dump")
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000"]
    dump = subprocess.check_output([pg_dump, *options, deployment.environment["PIPEBEAT_DATABASE_URL"]], text=True)
    # psycopg cannot execute psql's meta-commands, and PostgreSQL 15 has no transaction_timeout.
    dump = re.sub(r"(?m)^(\\(un)?restrict .*|SET transaction_timeout.*)\n", "", dump)
    (WORK_DIRECTORY / "database.sql").write_text(dump)

    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    for archive_name, names in {
        "home.tar.gz": ["database.sql", "home/files", "home/saved", "home/secret-key"],
        "databases.tar.gz": [f"{name}.sqlite" for name in stored_data.DATABASE_NAMES],
    }.items():
        with tarfile.open(DATA_DIRECTORY / archive_name, "w:gz") as archive:
            for name in names:
                archive.add(WORK_DIRECTORY / name, name, filter=remove_owner)


def assert_no_local_names(source_directory):
    with zipfile.ZipFile(DATA_DIRECTORY / "backup.zip") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    content += (WORK_DIRECTORY / "database.sql").read_bytes() + (DATA_DIRECTORY / "expected.json").read_bytes()
    for name in (socket.gethostname(), sys.prefix, source_directory, DATA_DIRECTORY):
        assert not re.search(rb"(?<!\w)%b(?!\w)" % re.escape(str(name).encode()), content), f"The data contains {name}"


def generate_data(source_directory):
    # Stored tracebacks contain the source path.
    (WORK_DIRECTORY / "source").symlink_to(source_directory)
    with Deployment(WORK_DIRECTORY, WORK_DIRECTORY / "source", "scheduler_project") as deployment:
        (deployment.module_directory / "sitecustomize.py").write_text(
            "import socket\nsocket.gethostname = lambda: 'example-host'\n"
        )
        deployment.environment["PIPEBEAT_RETENTION_DAYS"] = "0"
        (deployment.home / "secret-key").write_text(stored_data.SECRET_KEY + "\n")
        deployment.run_command("migrate")
        deployment.start_process("worker", "--concurrency", "1")
        deployment.token = deployment.run_command("tokens", "create", "admin").stdout.strip()
        deployment.start_web_server()
        tokens = create_accounts_and_projects(deployment)
        create_manual_runs(deployment)
        create_scheduled_runs(deployment)
        deployment.stop_processes("beat", "worker")
        expected = {"tokens": tokens, "alerts": deployment.run_json_command("alerts")} | record_responses(deployment)
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
        (DATA_DIRECTORY / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        deployment.stop_processes("web")
        write_archives(deployment)
    assert_no_local_names(source_directory)


if __name__ == "__main__":
    importlib.import_module("tests.support.environment")  # sets PIPEBEAT_PROGRAMS
    WORK_DIRECTORY.mkdir(mode=0o711)
    try:
        generate_data(Path(sys.argv[1]).resolve())
    finally:
        shutil.rmtree(WORK_DIRECTORY)
