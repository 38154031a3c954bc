import json
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from tests.support.polling import wait_until
from tests.system.recipes.samples import deliver_prices

BERLIN = ZoneInfo("Europe/Berlin")
NO_OP_STEP = {"type": "command", "argv": ["true"]}
SUMMARY_SQL = "SELECT count(*), min(article), min(title), min(price) FROM prices"


def prepare_site(site, supplier):
    site.create_project("shop")
    site.create_connection("shop", "supplier", "sftp", supplier.options)
    site.apply_recipes("supplier-prices")
    site.installation.start_worker()


def test_a_late_file_is_awaited_checked_and_loaded_once(site, supplier):
    prepare_site(site, supplier)
    day = datetime.now(BERLIN).date() + timedelta(days=2)  # so that its 07:00 is in the future
    site.run_cli("run", "shop/prices", "--slot", f"{day} 05:30")
    deferred_run = site.wait_for_run(
        "status = 'queued' AND reason #>> '{arguments,message}' LIKE %s", "Waiting until % 07:00 %"
    )
    site.installation.apply_definition({"project": "other", "pipelines": [{"name": "quick", "steps": [NO_OP_STEP]}]})
    assert site.run_and_wait("other/quick")["status"] == "succeeded"  # on the only worker process

    deliver_prices(supplier, invalid_count=2)
    site.execute_sql("UPDATE executions_run SET not_before = now() WHERE id = %s", [deferred_run["id"]])
    site.installation.start_beat()
    site.wait_for_run("id = %s AND status = 'succeeded'", deferred_run["id"])
    expected_rows = [(98, "0002", "Kühler für 5 €", Decimal("1234.50"))]
    assert site.warehouse.sql(SUMMARY_SQL) == expected_rows
    assert (site.installation.get_project_directory("shop") / f"rejected/prices-{day}.csv").read_text().count(
        "auf Anfrage"
    ) >= 2

    site.warehouse.sql("UPDATE prices SET title = 'as it was left'")
    deliver_prices(supplier, invalid_count=2)
    repeated_run = site.run_and_wait("shop/prices", "--slot", f"{day} 05:30")
    assert repeated_run["status"] == "succeeded" and "no new file" in repeated_run["reason"]

    deliver_prices(supplier, invalid_count=3, price="9,99")
    invalid_run = site.run_and_wait("shop/prices", "--slot", f"{day + timedelta(days=1)} 05:30")
    assert (invalid_run["status"], invalid_run["failed_step"]) == ("failed", "check")
    assert site.warehouse.sql(SUMMARY_SQL) == [(98, "0002", "as it was left", Decimal("1234.50"))]


def test_a_missing_file_alerts_but_not_on_a_holiday(site, supplier):
    prepare_site(site, supplier)
    site.create_connection("shop", "mail", "smtp", site.mail.options)
    site.execute_sql("UPDATE auth_user SET email = 'admin@example.com'")
    # The second of these days is German Unity Day.
    site.make_due("prices", datetime(2025, 10, 2, 5, 30, tzinfo=BERLIN), datetime(2025, 10, 3, 5, 30, tzinfo=BERLIN))
    site.installation.start_beat()
    (message,) = wait_until(lambda: site.mail.messages, 60)
    text = message.get_body().get_content()
    assert "the connection supplier" in text and "had arrived by 2025-10-02 07:00 CEST" in text
    assert json.loads(site.run_cli("why", "shop/prices", "--at", "2025-10-03", "--json").stdout)["code"] == "holiday"
