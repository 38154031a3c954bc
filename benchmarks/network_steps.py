"""Times the steps for HTTP and e-mail against local servers, beside plain DuckDB with the bare client.

python -m benchmarks.network_steps [JOB ...] [--rows 1000 1000000]
"""

import smtplib
import tempfile
from email.message import EmailMessage
from functools import partial
from pathlib import Path

import httpx

from benchmarks.database_copy import ORDERS
from benchmarks.measurement import in_own_process, parse_arguments, report, time_steps, timed
from benchmarks.table_work import connect
from pipelines.connectors.http.connection import Http
from tests.support.servers.mail import MailServer
from tests.support.servers.web import Response, WebServer

PAGE_ROWS = 1000
MAIL_ROWS = 200_000  # about half of what a message may weigh
COPY_OPTIONS = {"csv": "FORMAT csv", "json": "FORMAT json, ARRAY true"}
JOBS = ["read-csv", "read-json", "read-pages", "webhook-csv", "webhook-json", "email-csv"]


def database(rows):
    return connect().execute(f"CREATE TABLE made AS {ORDERS.format(rows)}")


def export(db, folder, format):
    db.execute(f"COPY made TO '{folder}/made' ({COPY_OPTIONS[format]})")
    return folder / "made"


def serve(web, folder, form, rows):
    if form != "pages":
        kind = {"csv": "text/csv", "json": "application/json"}[form]
        web.routes["/orders"] = Response(
            export(database(rows), folder, form).read_bytes(), headers={"Content-Type": kind}
        )
        return
    query = f"SELECT to_json(list(made ORDER BY id)) FROM made GROUP BY (id - 1) // {PAGE_ROWS} ORDER BY min(id)"
    pages = [f'{{"data": {page}}}'.encode() for (page,) in database(rows).execute(query).fetchall()]

    def answer(request):
        number = int(request.query.get("page", 0))
        link = {"Link": f'<{web.url}/orders?page={number + 1}>; rel="next"'} if number + 1 < len(pages) else {}
        return Response(pages[number], headers={"Content-Type": "application/json"} | link)

    web.routes["/orders"] = answer


def plain_read(db, client, folder, form, url):
    files = []
    while url:
        response = client.get(url)
        files.append(folder / f"page-{len(files)}")
        files[-1].write_bytes(response.content)
        url = response.links.get("next", {}).get("url")
    source = f"read_{'csv' if form == 'csv' else 'json'}({list(map(str, files))})"
    selected = "unnest(data, recursive := true)" if form == "pages" else "*"
    db.execute(f"CREATE OR REPLACE TABLE made AS SELECT {selected} FROM {source}")


def plain_webhook(db, client, folder, form, url):
    with export(db, folder, form).open("rb") as file:
        client.post(url, content=file).raise_for_status()


def plain_email(db, client, folder, form, port):
    message = EmailMessage()
    message.add_attachment(export(db, folder, form).read_bytes(), "text", form, filename="orders.csv")
    with smtplib.SMTP("127.0.0.1", port) as server:
        server.send_message(message, "pipebeat@example.com", "sales@example.com")


def time_plainly(work, folder, form, rows, address):
    with database(0 if work is plain_read else rows) as db, httpx.Client() as client:
        timing = timed(work, db, client, folder, form, address)
        assert db.execute("SELECT count(*) FROM made").fetchall() == [(rows,)]
        return timing


def time_job(job, rows, folder, web, mail, call):
    action, form = job.split("-")
    connection, table, url = Http(base_url=web.url), ORDERS.format(rows), f"{web.url}/orders"
    if action == "read":
        serve(web, folder, form, rows)
        step, table = {"type": "read_http", "path": "orders", "max_pages": 100_000}, None
        plain = partial(time_plainly, plain_read, folder, form, rows, url)
    elif action == "webhook":
        web.routes["/orders"] = lambda request: web.requests.clear() or Response()
        step, plain = (
            {"type": "webhook", "path": "orders", "send_table": form},
            partial(time_plainly, plain_webhook, folder, form, rows, url),
        )
    else:
        connection, rows = mail.connection, min(rows, MAIL_ROWS)
        step, table = {"type": "send_email", "to": "sales@example.com", "attach": form}, ORDERS.format(rows)
        plain = partial(time_plainly, plain_email, folder, form, rows, connection.port)
    ours = partial(call, time_steps, folder, {"server": connection}, [step | {"connection": "server"}], table, rows)
    report(job, rows, ours, plain=partial(call, plain))


def main():
    arguments = parse_arguments(__doc__, JOBS, [1000, 1_000_000])
    with WebServer() as web, MailServer() as mail:
        for rows in arguments.rows:
            for job in arguments.jobs:
                with tempfile.TemporaryDirectory() as folder, in_own_process() as call:
                    time_job(job, rows, Path(folder), web, mail, call)


if __name__ == "__main__":
    main()
