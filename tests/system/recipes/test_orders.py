from hashlib import sha256

import yaml

from tests.support.polling import wait_until
from tests.system.recipes.site import RECIPES

BLOCKED_COUNT_SQL = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


def insert_order(shop, order_id, amount, updated_time):
    shop.sql(
        f"INSERT INTO orders VALUES ({order_id}, ' A@Example.com', '0001', {amount}, "
        f"'2025-03-03', '2025-03-03 {updated_time}Z')"
    )


def test_changed_orders_reach_the_warehouse_with_at_most_two_concurrent_queries(site, shop):
    site.create_project("shop")
    site.create_connection("shop", "shop", "postgresql", shop.options)
    site.apply_recipes("orders")
    site.installation.start_worker(concurrency=3)
    assert site.run_and_wait("shop/orders")["status"] == "succeeded"  # the source is still empty

    insert_order(shop, 1, 20, "10:00")
    insert_order(shop, 1, 10, "09:00")
    assert site.run_and_wait("shop/orders")["status"] == "succeeded"
    assert site.warehouse.sql("SELECT order_id, amount, email FROM orders") == [
        (1, 20, sha256(b"a@example.com").hexdigest())
    ]
    assert not site.query_value("SELECT count(*) FROM executions_attempt WHERE steps::text ILIKE '%example.com%'")

    insert_order(shop, 2, 30, "09:51")  # committed late
    insert_order(shop, 3, 40, "09:49")
    shop.sql("ALTER TABLE orders ADD COLUMN channel text DEFAULT 'web'")
    assert site.run_and_wait("shop/orders")["status"] == "succeeded"
    assert site.warehouse.sql("SELECT order_id, amount, channel FROM orders ORDER BY 1") == [
        (1, 20, "web"),
        (2, 30, "web"),
        (3, 40, "web"),
    ]

    recipe = yaml.safe_load((RECIPES / "orders.yaml").read_text())["pipelines"][0]
    site.installation.apply_definition(
        {"project": "shop", "pipelines": [recipe | {"name": name} for name in ("second", "third")]}
    )
    with shop.connect() as holder, holder.transaction():
        holder.execute("LOCK TABLE orders")
        for name in ("orders", "second", "third"):
            site.run_cli("run", f"shop/{name}")
        wait_until(lambda: shop.sql(BLOCKED_COUNT_SQL) == [(2,)])
        assert "shop-database" in site.run_cli("why", "shop/third").stdout
        assert shop.sql(BLOCKED_COUNT_SQL) == [(2,)]
    wait_until(lambda: site.query_value("SELECT count(*) FROM executions_run WHERE status = 'succeeded'") == 6)
