project: finance
pipelines:
  - name: confidential-rates
    steps: [{type: command, argv: [echo, rates]}]
---
project: sales
description: Orders and invoices
pools: {warehouse: 2}
calendars:
  - {name: office, country: DE, subdivision: BY, holidays: [2026-12-31], working_days: [2026-12-19]}
pipelines:
  - name: combine
    params:
      region: {default: north, choices: [north, south]}
      archive: {default: false, type: boolean}
    pool: warehouse
    priority: 5
    timeout: 10 minutes
    steps:
      - {type: read_file, path: rates.csv, name: rates}
      - {type: read_database, name: first_order, connection: shop, query: "SELECT id, currency FROM orders WHERE id = 1"}
      - {type: read_database, connection: shop, query: "SELECT id, currency FROM orders WHERE id = 2"}
      - {type: union, steps: [first_order]}
      - {type: join, step: rates, by: currency, name: priced}
      - {type: use, step: first_order}
      - type: sql
        query: SELECT p.id, p.rate, (SELECT count(*) FROM input) AS input_count FROM Priced p ORDER BY p.id
      - {type: write_file, path: archive.csv, when: archive}
      - {type: write_file, path: "out/combine-${run_id}.csv"}
  - name: delta-named
    steps:
      - {type: read_database, name: new_orders, connection: shop, table: orders, watermark: id}
      - {type: write_file, path: "out/delta-named-${run_id}.csv"}
  - name: delta-unnamed
    steps:
      - {type: read_database, connection: shop, table: orders, watermark: updated_at}
      - {type: write_file, path: "out/delta-unnamed-${run_id}.csv"}
  - name: delta-query
    steps:
      - {type: read_database, name: order_ids, connection: shop, query: "SELECT id, currency FROM orders", watermark: id}
      - {type: write_file, path: "out/delta-query-${run_id}.csv"}
  - name: delta-manual
    steps:
      - {type: read_database, name: manual, connection: shop, table: orders, watermark: id}
      - {type: write_file, path: "out/delta-manual-${run_id}.csv"}
  - name: ingest
    steps:
      - {type: ingest_tables, connection: shop, tables: [orders], watermarks: {orders: id}, destination: warehouse}
  - name: inbox
    steps:
      - {type: read_file, path: "inbox/*.csv", only_new: true}
      - {type: write_file, path: "out/inbox-${run_id}.csv"}
  - name: invoices
    steps:
      - {type: read_file, path: invoice-rates.csv, name: rates}
      - {type: read_database, name: orders, connection: shop, table: orders, watermark: id}
      - {type: sql_script, name: effect, connection: warehouse, sql: "INSERT INTO effects VALUES (${run_id})"}
      - {type: command, name: precondition, argv: [printenv, UPGRADE_TEST_PRECONDITION]}
      - {type: join, step: rates, by: currency}
      - {type: write_file, path: "out/invoices-${run_id}.csv"}
  - name: failing
    retries: 1
    retry_delay: 1 second
    steps:
      - {type: command, name: prepare, argv: [echo, prepared]}
      - {type: command, name: export-ledger, argv: [sh, -c, "echo ledger-is-locked; exit 17"]}
    schedules:
      - {name: yearly, cron: "0 6 1 12 *", notify_on_failure: true}
  - name: holidays
    steps: [{type: command, argv: [echo, "${date}"]}]
    schedules:
      - {name: december, cron: "0 6 24-26 12 *", timezone: Europe/Berlin, calendar: office, catch_up: all}
  - name: outage
    steps: [{type: command, argv: [echo, "${window_start}"]}]
    schedules:
      - {name: hourly, cron: "0 * 2-3 12 *"}
      - {name: strict, cron: "30 6 4 12 *", tolerance: 5 minutes, notify_on_failure: true}
  - name: paused
    steps: [{type: command, argv: [echo, paused]}]
    schedules:
      - {name: yearly, cron: "0 6 5 12 *"}
  - name: kinds
    params: {region: {default: north}}
    steps: [{type: command, argv: [echo, "${params.region}"]}]
    schedules:
      - {name: interval, every: 90 minutes, start: "2200-01-01 00:00", jitter: 5 minutes, overlap: skip}
      - {name: single, once: "2200-03-01 09:00", timezone: America/New_York, params: {region: south}}
      - {name: month-end, working_day: last, at: "06:00", calendar: office, start: 2099-01-01, ready_by: "07:00"}
      - {name: disabled, cron: "0 9 * * MON-FRI", enabled: false}
      - {cron: "0 0 12 L * ?", start: 2200-01-01, end: 2201-01-01, non_working_days: next}
  - name: load-a
    steps: [{type: command, argv: [echo, a]}]
  - name: load-b
    steps: [{type: command, argv: [echo, b]}]
  - name: after-any
    steps: [{type: command, argv: [echo, any]}]
    schedules: [{after: [load-a, load-b]}]
  - name: after-all
    steps: [{type: command, argv: [echo, all]}]
    schedules: [{after: [load-a, load-b], require: all}]
  - name: held
    steps: [{type: command, argv: [echo, held]}]
  - name: expired
    steps: [{type: command, argv: [echo, expired]}]
  - name: unserved
    queue: unserved
    steps: [{type: command, argv: [echo, unserved]}]
