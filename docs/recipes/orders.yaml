project: shop
pools: {shop-database: 2}
pipelines:
  - name: orders
    description: Changed orders into the warehouse, with their e-mail addresses hashed.
    pool: shop-database
    retries: 2
    steps:
      - {type: read_database, name: orders, connection: shop, table: orders, watermark: updated_at}
      - {type: sort, by: updated_at}
      - {type: remove_duplicates, columns: order_id, keep: last}
      - {type: hash, columns: email, normalize: true}
      - {type: write_database, connection: warehouse, table: orders, mode: upsert, key: order_id}
    schedules:
      - {cron: "*/15 * * * *", timezone: Europe/Berlin, notify_on_failure: true}
