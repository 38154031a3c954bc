project: finance
calendars:
  - {name: england, country: GB, subdivision: ENG}
pipelines:
  - name: month-end
    description: One month's orders, as a file for the accounts.
    params:
      month:
        type: date
        default: ${date | -1 month | start of month}
        description: Any day of the month to export.
    steps:
      - type: read_database
        connection: warehouse
        query: |
          SELECT order_id, ordered_on, article, amount FROM orders
          WHERE ordered_on BETWEEN ${params.month | start of month} AND ${params.month | end of month}
          ORDER BY order_id
      - {type: check, min_rows: 1}
      - {type: write_file, path: "exports/orders-${params.month | %Y-%m}.csv"}
    schedules:
      - {working_day: 3, at: "06:00", timezone: Europe/London, calendar: england, catch_up: all, notify_on_failure: true}
