"""The current code opens a home and a backup that commit 5da3f2c stored. `generate_data` describes their contents."""

import csv
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.system.upgrade import stored_data
from tests.system.upgrade.stored_data import DATA_DIRECTORY, HIDDEN_UPSTREAM, execute_sqlite, query_sqlite

# The first test's timeout includes the setup of the installation.
pytestmark = pytest.mark.timeout(600)

# Sentences may be reworded, but they must keep the NAMED_VALUES that they had.
SENTENCE_FIELDS = {"reason", "summary", "text", "subject", "body", "detail", "error", "note", "notes", "message"}
NAMED_VALUES = re.compile(
    rf"{HIDDEN_UPSTREAM}|Stocktaking|Christmas|export-ledger|ledger-is-locked|precondition|\b17\b|\d{{4}}-\d\d-\d\d"
)
# Reading the API updates these.
VOLATILE_FIELDS = {"last_used_at"}
INSERT_NEW_ORDER = "INSERT OR IGNORE INTO orders VALUES (4, 'USD', '2020-01-04 10:00:00')"


def find_differences(expected, actual, path):
    """Yields each value of `expected` that `actual` lacks. `actual` may have more fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for field in expected.keys() - VOLATILE_FIELDS:
            if field not in actual:
                yield f"{path}.{field} is missing"
            elif field in SENTENCE_FIELDS and expected[field] and isinstance(expected[field], str):
                sentence = actual[field]
                if not sentence or any(value not in sentence for value in NAMED_VALUES.findall(expected[field])):
                    yield f"{path}.{field}: expected the values of {expected[field]!r}, got {sentence!r}"
            else:
                yield from find_differences(expected[field], actual[field], f"{path}.{field}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, item in enumerate(expected):
            yield from find_differences(item, actual[index], f"{path}[{index}]")
    elif expected != actual:
        yield f"{path}: expected {expected!r}, got {actual!r}"


def read_output(deployment, run, *columns):
    """The `columns` of the file that `run` wrote, as tuples of integers."""
    path = deployment.home / "files" / "sales" / "out" / f"{run['pipeline'].removeprefix('sales/')}-{run['id']}.csv"
    lines = path.read_text().splitlines() if path.exists() else []
    return [tuple(int(row[column]) for column in columns) for row in csv.DictReader(lines)]


def test_listings_have_same_ids_and_values(expected, actual):
    """Includes each run's attempts, step records and logs, each version's definition, and the codes of `why`."""
    # A restore adds audit entries of its own.
    audit_path = "/audit?limit=200"
    last_entry_id = expected[audit_path]["items"][0]["id"]
    entries = [entry for entry in actual[audit_path]["items"] if entry["id"] <= last_entry_id]
    actual = actual | {audit_path: actual[audit_path] | {"items": entries}}

    differences = [line for path in actual for line in find_differences(expected[path], actual[path], path)]
    assert not differences, "\n".join(differences)


def test_tokens_keep_their_user_and_scope(deployment, expected):
    tokens = expected["tokens"]
    for username in ("admin", "owner", "viewer"):
        assert deployment.call_api("GET", "/me", token=tokens[username])["username"] == username
    assert deployment.send_request("GET", "/api/v1/me", tokens["revoked"]).status_code == 401
    assert deployment.send_request("GET", "/api/v1/runs", tokens["webhook"]).status_code == 403
    assert deployment.call_api("POST", "/pipelines/sales/unserved/runs", {}, tokens["webhook"])["status"] == "queued"


def test_connection_secret_is_decrypted(deployment):
    received_headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_headers.append(self.headers["Authorization"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            options = {"base_url": f"http://127.0.0.1:{server.server_port}", "authentication": "bearer"}
            deployment.call_api("PUT", "/connections/crm", {"kind": "http", "options": options})
            deployment.call_api("POST", "/connections/crm/test")
        finally:
            server.shutdown()
    assert received_headers == [f"Bearer {stored_data.CRM_TOKEN}"]


def test_applying_original_definition_changes_nothing(deployment):
    paths = ("/pipelines", "/schedules", "/audit")
    responses = [deployment.call_api("GET", path) for path in paths]

    report = deployment.run_json_command("apply", DATA_DIRECTORY / "definition.yaml")

    assert report["changes"] == []
    assert [deployment.call_api("GET", path) for path in paths] == responses


def test_references_between_steps_resolve(deployment):
    run = deployment.run_pipeline("sales/combine")
    assert read_output(deployment, run, "id", "rate", "input_count") == [(1, 10, 1), (2, 20, 1)]


def test_idempotency_key_returns_stored_run(deployment, expected):
    run = deployment.run_pipeline("sales/combine", idempotency_key=stored_data.IDEMPOTENCY_KEY)
    assert f"/runs/{run['id']}" in expected


@pytest.mark.parametrize(
    ("pipeline", "expected_ids"),
    [("delta-named", [4]), ("delta-unnamed", [4]), ("delta-query", [4]), ("delta-manual", [2, 3, 4])],
)
def test_delta_reads_from_stored_watermark(deployment, pipeline, expected_ids):
    execute_sqlite(deployment.directory / "shop.sqlite", INSERT_NEW_ORDER)
    run = deployment.run_pipeline(f"sales/{pipeline}")
    assert sorted(order_id for (order_id,) in read_output(deployment, run, "id")) == expected_ids


def test_ingest_tables_reads_from_stored_watermark(deployment):
    warehouse_path = deployment.directory / "warehouse.sqlite"
    execute_sqlite(deployment.directory / "shop.sqlite", INSERT_NEW_ORDER)
    # A full read would overwrite this value.
    execute_sqlite(warehouse_path, "UPDATE orders SET currency = 'CHF' WHERE id = 1")

    deployment.run_pipeline("sales/ingest")

    rows = query_sqlite(warehouse_path, "SELECT id, currency FROM orders ORDER BY id")
    assert rows == [(1, "CHF"), (2, "USD"), (3, "EUR"), (4, "USD")]


def test_loaded_file_is_not_loaded_again(deployment):
    deployment.call_api("PUT", "/projects/sales/files/inbox/b.csv", content="id\n2\n")
    assert read_output(deployment, deployment.run_pipeline("sales/inbox"), "id") == [(2,)]


def test_failed_run_resumes_from_checkpoint(deployment):
    (failed_run,) = deployment.list_runs("sales/invoices")
    # Both sources change, so only the saved tables give the expected rows.
    execute_sqlite(deployment.directory / "shop.sqlite", INSERT_NEW_ORDER)
    deployment.call_api("PUT", "/projects/sales/files/invoice-rates.csv?replace=true", content="currency,rate\nUSD,7\n")

    deployment.call_api("POST", f"/runs/{failed_run['id']}/resume")
    run = deployment.wait_for_run(failed_run["id"])

    assert run["status"] == "succeeded", run
    assert read_output(deployment, run, "id", "rate") == [(1, 10), (2, 20), (3, 10)]
    assert query_sqlite(deployment.directory / "warehouse.sqlite", "SELECT run_id FROM effects") == [(run["id"],)]
    # The success has committed the watermark that the first attempt staged.
    assert read_output(deployment, deployment.run_pipeline("sales/invoices"), "id", "rate") == [(4, 7)]


@pytest.mark.parametrize("pipeline", ["sales/held", "sales/expired"])
def test_upstream_name_is_redacted_for_user_without_access(deployment, expected, pipeline):
    (run,) = deployment.list_runs(pipeline)
    upstream_name = HIDDEN_UPSTREAM.partition("/")[2]
    why_path = next(path for path in expected if path.startswith(f"/pipelines/{pipeline}/why"))
    for path in (f"/runs/{run['id']}", f"/runs?pipeline={pipeline}", why_path):
        assert upstream_name not in str(deployment.call_api("GET", path, token=expected["tokens"]["viewer"])), path
    assert upstream_name in str(deployment.call_api("GET", why_path, token=expected["tokens"]["owner"]))

    with deployment.open_session("viewer", stored_data.USER_PASSWORD) as session:
        for path in (f"/runs/{run['id']}/", "/runs/"):
            assert upstream_name not in session.get(path).raise_for_status().text, path


def test_pending_arrival_satisfies_require_all(deployment):
    assert deployment.list_runs("sales/after-all") == []

    deployment.run_pipeline("sales/load-b", scheduled_for=stored_data.PENDING_ARRIVAL_SLOT)

    (run,) = deployment.list_runs("sales/after-all")
    assert deployment.wait_for_run(run["id"])["status"] == "succeeded"
    assert len(deployment.list_runs("sales/after-any")) == 2


def test_held_run_starts_after_upstream_succeeds(deployment):
    (run,) = deployment.list_runs("sales/held")
    assert run["status"] == "queued"

    deployment.run_pipeline(HIDDEN_UPSTREAM, scheduled_for=run["scheduled_for"])

    assert deployment.wait_for_run(run["id"])["status"] == "succeeded"
