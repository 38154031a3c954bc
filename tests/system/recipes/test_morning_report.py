import io
import json
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import openpyxl

from tests.support.polling import wait_until
from tests.support.servers.web import Response, respond_in_sequence
from tests.system.recipes.samples import connect_crm, deliver_prices, make_deal

BERLIN = ZoneInfo("Europe/Berlin")
REPORT = "pipeline_id = (SELECT id FROM pipelines_pipeline WHERE name = 'morning-report')"


def make_slot(hour, minute):
    return datetime(2025, 3, 4, hour, minute, tzinfo=BERLIN)


def test_the_report_waits_for_its_sources_mails_once_and_is_backfilled_without_notifications(
    site, shop, supplier, lake
):
    site.create_project("shop")
    site.create_connection("shop", "shop", "postgresql", shop.options)
    site.create_connection("shop", "supplier", "sftp", supplier.options)
    site.create_connection("shop", "mail", "smtp", site.mail.options)
    site.create_connection("shop", "chat", "http", {"base_url": site.web.url, "secret_path": "hooks/a1b2c3"})
    connect_crm(site, lake, [make_deal(1)])
    site.apply_recipes("orders", "supplier-prices", "deals", "morning-report")
    site.web.routes["/hooks/a1b2c3"] = respond_in_sequence(Response("Out of order", 500), Response("ok"))
    shop.sql(
        "INSERT INTO orders SELECT n, 'a@example.com', '0001', 10, date '2025-03-03' - n / 2, '2025-03-03' "
        "FROM generate_series(0, 199) n"
    )
    for name, slot in {
        "orders": make_slot(5, 45),
        "prices": make_slot(5, 30),
        "deals": make_slot(5, 7),
        "morning-report": make_slot(6, 0),
    }.items():
        site.make_due(name, slot)
    site.installation.start_beat()
    site.installation.start_worker()

    no_file = site.wait_for_run("status = 'failed'")
    wait_until(lambda: site.query_value("SELECT count(*) FROM executions_run WHERE status = 'succeeded'") == 2, 60)
    assert "Waiting for prices to succeed for 2025-03-04" in site.run_cli("why", "shop/morning-report").stdout

    deliver_prices(supplier)
    assert site.run_and_wait(no_file["id"], command="resume")["status"] == "succeeded"
    failed = site.wait_for_run(f"{REPORT} AND status = 'failed'")
    assert failed["failed_step"] == "webhook"
    resume_output = site.run_cli("resume", failed["id"], "--wait").stdout
    assert "webhook: succeeded" in resume_output and "sql_script: running" not in resume_output
    (message,) = site.mail.messages
    (attachment,) = message.iter_attachments()
    assert (message["Subject"], attachment.get_filename()) == ("Sales on 2025-03-03", "sales-2025-03-03.xlsx")
    assert list(openpyxl.load_workbook(io.BytesIO(attachment.get_content())).active.values) == [
        ("article", "title", "orders", "revenue"),
        ("0001", "Kühler für 5 €", 2, 20),
    ]

    last_day = date(2025, 3, 3)
    days = "--from", last_day - timedelta(days=89), "--to", last_day
    backfill_result = site.run_cli(
        "backfill", "shop/morning-report", *days, "--param", "send=no", "--yes", "--wait", "--json"
    )
    assert json.loads(backfill_result.stdout)["progress"]["succeeded"] == 90
    assert len(list((site.installation.get_project_directory("shop") / "reports").iterdir())) == 91
    assert site.warehouse.sql("SELECT count(DISTINCT day), count(*) FROM daily_sales") == [(91, 182)]
    assert (len(site.mail.messages), sum(request.method == "POST" for request in site.web.requests)) == (1, 2)
