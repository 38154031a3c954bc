"""A running installation with a step plug-in, in which every listing has at least one entry."""

import shutil

from tests.support.polling import wait_until
from tests.system.public_surface.deployment import TIMEOUT_SECONDS
from tests.system.public_surface.snapshots import DATA_DIRECTORY, METRICS_TOKEN
from tests.system.upgrade.stored_data import execute_sqlite

PUBLIC_HOST = "pipebeat.example.com"
TABLE_MEMORY = "321MB"
ENTRY_POINTS = """[pipebeat.steps]
sample = plugin_steps:Sample
append_context = plugin_steps:AppendContext
reject = plugin_steps:Reject
"""


def install_plugin(module_directory):
    shutil.copyfile(DATA_DIRECTORY / "plugin_steps.py.txt", module_directory / "plugin_steps.py")
    metadata_directory = module_directory / "plugin_steps-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin-steps\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)


def start_scenario(deployment):
    call_api = deployment.call_api
    install_plugin(deployment.module_directory)
    shutil.copy(DATA_DIRECTORY / "definition.yaml", deployment.directory)
    deployment.run_command("migrate")
    settings = {"PIPEBEAT_TABLE_MEMORY": TABLE_MEMORY, "PIPEBEAT_LOG_LEVEL": "info", "PIPEBEAT_LOG_FORMAT": "json"}
    deployment.start_process("worker", "--concurrency", "1", environment=settings)
    deployment.start_process("beat")
    deployment.token = deployment.run_command("tokens", "create", "test").stdout.strip()
    deployment.start_web_server({"PIPEBEAT_METRICS_TOKEN": METRICS_TOKEN, "PIPEBEAT_URL": f"http://{PUBLIC_HOST}"})

    database_path = deployment.directory / "shop.sqlite"
    execute_sqlite(database_path, "CREATE TABLE orders (id INTEGER); INSERT INTO orders VALUES (1)")
    call_api("POST", "/projects", {"name": "sales"})
    connection = {"kind": "sqlite", "options": {"path": str(database_path)}, "projects": ["sales"]}
    call_api("PUT", "/connections/shop", connection)
    call_api("PUT", "/projects/sales/files/numbers.csv", content="number\n1\n2\n3\n")
    call_api("POST", "/apply", content=(DATA_DIRECTORY / "definition.yaml").read_text())
    deployment.run_pipeline("sales/plugin", "failed")
    deployment.run_pipeline("sales/delta")
    call_api("POST", "/pipelines/sales/scheduled/backfills", {"start": "2020-02-03", "end": "2020-02-03"})
    # Its first slot is due at once, and gives the lateness metric a sample.
    schedule_id = call_api("POST", "/pipelines/sales/python/schedules", {"every": "30 days"})["id"]
    runs = wait_until(lambda: call_api("GET", f"/schedules/{schedule_id}/runs")["items"], TIMEOUT_SECONDS)
    deployment.wait_for_run(runs[0]["id"])
    wait_until(lambda: call_api("GET", "/inbox")["items"], TIMEOUT_SECONDS)
    wait_until(lambda: deployment.send_request("GET", "/health/fleet").is_success, TIMEOUT_SECONDS)
