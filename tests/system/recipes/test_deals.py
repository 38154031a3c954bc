import re
import time
from decimal import Decimal
from itertools import pairwise

import duckdb
import httpx

from tests.support.servers.web import Response
from tests.system.recipes.samples import TOKEN, connect_crm, make_crm_route, make_deal


def fetch_pages(installation, *paths):
    with httpx.Client(base_url=installation.start_web(), follow_redirects=True) as client:
        token = re.search(r'name="csrfmiddlewaretoken" value="(.*?)"', client.get("/login/").text)[1]
        form = {"username": "admin", "password": installation.admin_password, "csrfmiddlewaretoken": token}
        client.post("/login/", data=form)
        return [client.get(path).raise_for_status().text for path in paths]


def test_deals_are_paginated_converted_and_archived_without_leaking_the_token(site, lake):
    site.create_project("shop")
    deals, request_times = (
        [make_deal(1), make_deal(2, "EUR"), make_deal(3), make_deal(4), make_deal(5, amount=19.99)],
        [],
    )
    connect_crm(site, lake, deals)
    site.apply_recipes("deals")

    def respond_with_rate_limit(request):
        request_times.append(time.monotonic())
        return (
            Response("Slow down", 429, {"Retry-After": 1})
            if len(request_times) == 2
            else make_crm_route(deals)(request)
        )

    site.web.routes["/v2/deals"] = respond_with_rate_limit
    site.installation.start_worker()
    assert site.run_and_wait("shop/deals", "--date", "2025-03-04")["status"] == "succeeded"
    assert len(request_times) == 4 and max(later - earlier for earlier, later in pairwise(request_times)) >= 1
    deals[0] = make_deal(1, amount=200)
    assert site.run_and_wait("shop/deals", "--date", "2025-03-05")["status"] == "succeeded"
    amounts = [(180,), (100,), (90,), (90,), (Decimal("17.99"),)]
    assert site.warehouse.sql("SELECT amount_eur FROM deals ORDER BY id") == amounts
    archive_query = (
        f"SELECT day::text, amount_eur FROM '{lake.directory}/deals/*/deals.parquet' WHERE id = 1 ORDER BY day"
    )
    assert duckdb.sql(archive_query).fetchall() == [("2025-03-04", 90), ("2025-03-05", 180)]

    def run_until_retry(route):
        site.web.routes["/v2/deals"] = route
        site.run_cli("run", "shop/deals", "--date", "2025-03-05")
        run = site.wait_for_run("status = 'queued' AND attempt_count = 1 AND reason ->> 'code' = 'retrying'")
        site.run_cli("cancel", run["id"])
        return run

    assert "no rows" in run_until_retry(make_crm_route([]))["reason"]["cause"]["arguments"]["message"]
    assert duckdb.sql(archive_query).fetchall()[1] == ("2025-03-05", 180)

    echoed = run_until_retry(lambda request: Response(f"Bad header: {request.headers['Authorization']}", 401))
    assert "401" in echoed["reason"]["cause"]["arguments"]["message"]
    tables = site.execute_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    texts = [str(site.execute_sql(f"SELECT whole::text FROM {row['tablename']} whole")) for row in tables]
    for command in (["export", "shop"], ["connections", "--json"], ["logs", echoed["id"]], ["show", echoed["id"]]):
        site.run_cli(*command)  # its output is saved in the directory that is searched below
    form = site.query_value("SELECT id FROM pipelines_storedconnection WHERE name = 'crm'")
    page_texts = fetch_pages(site.installation, f"/runs/{echoed['id']}/", "/connections/", f"/connections/{form}/")
    assert "Bad header" in page_texts[0] and site.web.url in page_texts[2]
    assert not [text for text in texts + page_texts if TOKEN in text]
    files = [
        path for path in site.installation.directory.rglob("*") if path.is_file() and "postgresql" not in path.parts
    ]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
