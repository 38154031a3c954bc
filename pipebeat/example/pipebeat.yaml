project: example
pipelines:
  - name: clean-orders
    description: The shop's export lists some orders twice, and in no order. This makes a clean copy.
    steps:
      - {type: read_file, path: orders.csv}
      - {type: remove_duplicates, columns: [order_id]}
      - {type: sort, by: [order_date, amount desc]}
      - {type: write_file, path: output/clean-orders.csv}
    schedules:
      - {every: 1 minute}
  - name: sales-report
    description: Orders and revenue for each region, renewed whenever the clean copy is.
    steps:
      - {type: read_file, path: output/clean-orders.csv}
      - type: aggregate
        by: [region]
        columns: {orders: count(*), revenue: sum(amount)}
      - {type: sort, by: [revenue desc]}
      - {type: write_file, path: output/sales-by-region.csv}
    schedules:
      - {after: [clean-orders]}
