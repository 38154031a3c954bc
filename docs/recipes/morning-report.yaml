project: shop
pipelines:
  - name: morning-report
    description: Yesterday's sales by article, by e-mail and in the chat.
    params:
      send: {type: boolean, default: true, description: Send the e-mail and the chat message.}
    steps:
      - type: sql_script
        connection: warehouse
        sql: |
          CREATE TABLE IF NOT EXISTS daily_sales (day date, order_id bigint, article text, title text, amount numeric);
          DELETE FROM daily_sales WHERE day = ${date | -1 day};
          INSERT INTO daily_sales
          SELECT ordered_on, order_id, article, title, amount
          FROM orders LEFT JOIN prices USING (article)
          WHERE ordered_on = ${date | -1 day};
      - type: read_database
        connection: warehouse
        query: SELECT * FROM daily_sales WHERE day = ${date | -1 day}
      - {type: check, min_rows: 1, unique: order_id, not_null: [article, amount]}
      - type: aggregate
        by: [article, title]
        columns: {orders: count(*), revenue: sum(amount)}
      - {type: sort, by: revenue desc}
      - {type: write_file, path: "reports/sales-${date | -1 day}.xlsx"}
      - type: send_email
        when: send
        connection: mail
        to: sales@example.com
        subject: Sales on ${date | -1 day}
        file_name: sales-${date | -1 day}.xlsx
      - type: webhook
        when: send
        connection: chat
        body: '{"text": "The sales report for ${date | -1 day} is out."}'
    schedules:
      - cron: "0 6 * * *"
        timezone: Europe/Berlin
        wait_for: [orders, prices, deals]
        ready_by: "07:30"
        notify_on_failure: true
