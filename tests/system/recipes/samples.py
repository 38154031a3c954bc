"""Sample data for the recipes' sources."""

import os
import time

from tests.support.servers.web import Response

TOKEN = "crm-7f3a9c1e5b2d48a6"
ORDERS = """
    CREATE TABLE orders (
        order_id bigint, email text, article text, amount numeric(12, 2), ordered_on date, updated_at timestamptz
    )"""


def deliver_prices(supplier, invalid_count=0, price="1.234,50"):
    """Uploads 100 articles with an mtime five minutes ago. The first `invalid_count` have an invalid price."""
    rows = [f"{index:04};Kühler für 5 €;{'auf Anfrage' if index < invalid_count else price}" for index in range(100)]
    staged_path = supplier.directory / ".upload"
    staged_path.write_bytes("\r\n".join(["Artikel;Bezeichnung;Preis", *rows, ""]).encode("windows-1252"))
    os.utime(staged_path, (time.time() - 300,) * 2)
    staged_path.rename(supplier.directory / "preise.csv")


def make_deal(deal_id, currency="USD", amount=100):
    return {"id": deal_id, "owner": {"name": "Sales"}, "value": {"amount": amount, "currency": currency}}


def make_crm_route(deals):
    """Returns a request handler with cursor pagination and a page size of 2."""

    def handle_request(request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return Response("Unauthorized", 401)
        start = int(request.query.get("cursor", 0))
        has_more = start + 2 < len(deals)
        return {"data": deals[start : start + 2], "meta": {"next_cursor": str(start + 2) if has_more else None}}

    return handle_request


def connect_crm(site, lake, deals):
    site.warehouse.sql(
        "CREATE TABLE exchange_rates (currency text, eur numeric(10, 6))",
        "INSERT INTO exchange_rates VALUES ('EUR', 1), ('USD', 0.9)",
    )
    site.web.routes["/v2/deals"] = make_crm_route(deals)
    options = {"base_url": f"{site.web.url}/v2", "authentication": "bearer", "token": TOKEN}
    site.create_connection("shop", "crm", "http", options | {"requests_per_minute": 600})
    site.create_connection("shop", "lake", "s3", lake.options)
