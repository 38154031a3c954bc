project: sales
pools: {warehouse: 2}
calendars:
  - {name: office, country: DE, subdivision: BY, holidays: [2027-12-24]}
pipelines:
  - name: python
    params: {region: {default: north}}
    steps:
      - {type: python, function: "plugin_steps:create_rows"}
      - {type: python, function: "plugin_steps:describe_run"}
      - {type: write_file, path: "python-${run_id}.csv"}
  - name: plugin
    params: {region: {default: north}}
    steps:
      - {type: python, function: "plugin_steps:create_rows"}
      - {type: sample, rows: 3}
      - {type: write_file, path: "sample-${run_id}.csv"}
      - {type: append_context}
      - {type: reject, name: rejection}
  - name: preview
    steps:
      - {type: read_file, path: numbers.csv}
      - {type: append_context}
      - {type: sample, rows: 2}
  - name: delta
    steps:
      - {type: read_database, name: orders, connection: shop, table: orders, watermark: id}
  - name: scheduled
    steps: [{type: command, argv: [echo, scheduled]}]
    schedules:
      - {name: nightly, cron: "0 6 * * *", tolerance: 1 minute, calendar: office}
  - name: failing
    steps: [{type: command, argv: ["false"]}]
    schedules:
      - {after: [delta], notify_on_failure: true}
  - name: unserved
    queue: unserved
    steps: [{type: command, argv: ["true"]}]
