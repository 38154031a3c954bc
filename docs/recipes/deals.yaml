project: shop
pipelines:
  - name: deals
    description: The CRM's deals in euros, in the warehouse and as Parquet.
    retries: 2
    steps:
      - {type: read_database, name: rates, connection: warehouse, query: "SELECT currency, eur FROM exchange_rates"}
      - type: read_http
        connection: crm
        path: deals
        query: {limit: 100}
        paging: cursor
        next_field: meta.next_cursor
      - {type: flatten}
      - {type: join, step: rates, by: value_currency, other_by: currency, one_match: true}
      - {type: check, not_null: eur}
      - type: derive
        columns: {amount_eur: "round(value_amount * eur, 2)"}
      - {type: write_database, connection: warehouse, table: deals, mode: upsert, key: id}
      - {type: write_file, connection: lake, path: "deals/day=${date}/deals.parquet"}
    schedules:
      - {cron: "7 * * * *", timezone: Europe/Berlin, notify_on_failure: true}
