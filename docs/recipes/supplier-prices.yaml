project: shop
calendars:
  - {name: germany, country: DE}
pipelines:
  - name: prices
    description: The supplier's price list, once for each delivery.
    steps:
      - type: read_file
        connection: supplier
        path: preise.csv
        encoding: windows-1252
        wait_until: "07:00"
        min_age: 1 minute
        only_new: true
        detect_types: false
      - type: rename
        columns: {Artikel: article, Bezeichnung: title, Preis: price}
      - type: check
        types: {price: "decimal(12,2)"}
        decimal: comma
        not_null: article
        unique: article
        expressions: [price > 0]
        on_failure: set_aside
        bad_rows_path: rejected/prices-${date}.csv
        max_bad_percent: 2
      - {type: write_database, connection: warehouse, table: prices, mode: replace}
    schedules:
      - {cron: "30 5 * * *", timezone: Europe/Berlin, calendar: germany, notify_on_failure: true}
