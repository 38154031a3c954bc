"""Times each route to and from one kind of database, beside plain DuckDB, on servers of its own.

python -m benchmarks.database_copy postgresql|mysql|sqlite [ROUTE ...] [--rows 1000 1000000]

DuckDB's database extensions come from PyPI, into an environment of their own. What they cannot do, the bare driver
does. Each side has its own process.
"""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count

from psycopg.conninfo import make_conninfo

from benchmarks.comparison.schedulers import ENVIRONMENTS
from benchmarks.measurement import Timing, in_own_process, parse_arguments, report, time_steps, timed
from pipebeat.local.programs import find_server_program
from tests.support.programs import use_shared_servers
from tests.support.servers.databases import MysqlServer, create_postgresql_database, create_sqlite_database
from tests.support.services import Services, create_temporary_directory, remove_directory

# The last release for which PyPI has the extensions. DuckDB checks their signatures when it loads them.
PLAIN_PACKAGES = [
    "duckdb==1.5.5",
    *(f"duckdb-extension-{name}-scanner==1.5.5" for name in ("postgres", "mysql", "sqlite")),
]
PLAIN_PROGRAM = """
import duckdb, json, pathlib, sys, time
db = duckdb.connect(config={"autoinstall_known_extensions": False})
kinds, untimed, timed = json.load(sys.stdin)
for kind in kinds:
    [extension] = pathlib.Path(sys.prefix).glob(f"lib/*/site-packages/*/extensions/*/{kind}_scanner.duckdb_extension")
    db.execute(f"LOAD '{extension}'")
db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false;" + untimed)
start = time.perf_counter()
db.execute(timed)
print(json.dumps(time.perf_counter() - start))
"""

NAMES = ["id", "customer", "amount", "paid", "day", "changed"]
ORDERS = """
SELECT n AS id, 'customer ' || n % 200000 AS customer, (n % 100000 * 0.01)::DECIMAL(12,2) AS amount, n % 3 = 0 AS paid,
       DATE '2024-01-01' + (n % 900)::INTEGER AS day, to_timestamp(1704067200 + n) AS changed FROM range(1, {} + 1) t(n)
"""
INGEST = {"type": "ingest_tables", "connection": "source", "destination": "target", "tables": "orders"}
DELTA = INGEST | {"watermarks": {"orders": "changed"}, "keys": {"orders": "id"}}
READ = {"type": "read_database", "connection": "source", "table": "orders"}
WRITE = {"type": "write_database", "connection": "target", "table": "orders"}
SCRIPT = "INSERT INTO orders SELECT * FROM stage"
COPY = "INSERT INTO target.orders FROM source.orders"


@dataclass
class Route:
    step: dict
    plain: str  # for DuckDB; `made` is a table of its own
    source: str | None = None  # "own" is the kind that is being timed
    target: str | None = "own"
    full: float = 0  # how many of the rows the target has at the start
    keyed: bool = False
    then: dict | None = None


ROUTES = {
    "read": Route(READ, "CREATE TABLE orders AS FROM source.orders", "own", None),
    "append": Route(WRITE, "INSERT INTO target.orders FROM made"),
    "replace": Route(
        WRITE | {"mode": "replace"},
        "BEGIN; DELETE FROM target.orders; INSERT INTO target.orders FROM made; COMMIT",
        full=1,
    ),
    "upsert": Route(WRITE | {"mode": "upsert"}, "INSERT INTO target.stage FROM made", full=0.5, keyed=True),
    "script": Route({"type": "sql_script", "connection": "target", "sql": SCRIPT}, ""),
    "read-write": Route(
        READ, "CREATE TABLE made AS FROM source.orders; INSERT INTO target.orders FROM made", "own", then=WRITE
    ),
    "ingest-from": Route(INGEST, COPY, "own", "postgresql"),
    "ingest-into": Route(INGEST, COPY, "postgresql"),
    "first-delta": Route(DELTA, COPY, "postgresql", keyed=True),
}


def plain_duckdb(databases, sql, untimed=""):
    python = ENVIRONMENTS / "DuckDB" / "bin" / "python"
    if not (done := python.with_name("installed")).exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *PLAIN_PACKAGES], check=True)
        done.touch()
    attach = "".join(f"ATTACH {address(database)} AS {name};" for name, database in databases.items())
    kinds = [database.kind.replace("postgresql", "postgres") for database in databases.values()]
    work = json.dumps([kinds, untimed, attach + sql])
    return json.loads(subprocess.check_output([python, "-c", PLAIN_PROGRAM], input=work, text=True))


def address(database):
    options = database.options
    if database.kind == "mysql":
        return f"'mysql:socket={options['host']} database={options['database']} user=root'"
    return f"'sqlite:{options['path']}'" if database.kind == "sqlite" else f"'postgres:{conninfo(database)}'"


def conninfo(database):
    options = database.options
    return make_conninfo(host=options["host"], dbname=options["database"], user=options["username"])


def create(database, table, rows, keyed=False):
    instant = {"postgresql": "timestamptz", "mysql": "datetime(6) COMMENT 'UTC'", "sqlite": "timestamp"}[database.kind]
    types = [f"bigint{' PRIMARY KEY' if keyed else ''}", "text", "numeric(12,2)", "boolean", "date", instant]
    columns = ", ".join(map(" ".join, zip(NAMES, types, strict=True)))
    database.sql(f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} ({columns})")
    if rows:
        plain_duckdb({"target": database}, f"INSERT INTO target.{table} {ORDERS.format(rows)}")
    if database.kind == "postgresql":
        database.sql(*([f"VACUUM ANALYZE {table}"] if rows else []), "CHECKPOINT")


def native_upsert(kind):
    if kind == "mysql":
        return f"{SCRIPT} ON DUPLICATE KEY UPDATE " + ", ".join(f"{name} = stage.{name}" for name in NAMES[1:])
    changes = ", ".join(f"{name} = excluded.{name}" for name in NAMES[1:])
    return f"{SCRIPT} WHERE true ON CONFLICT (id) DO UPDATE SET {changes}"


class Trial:
    """One route at one size."""

    def __init__(self, home, name, rows, databases):
        self.home, self.name, self.route, self.rows, self.databases = home, name, ROUTES[name], rows, databases
        self.made = ORDERS.format(rows) if self.route.step["type"] == "write_database" else None

    def checked(self, work):
        route, rows, target = self.route, self.rows, self.databases.get("target")
        if target:
            create(target, "orders", int(rows * route.full), route.keyed)
            create(target, "stage", rows if self.name == "script" else 0)
        result = work()
        if target:
            assert target.sql("SELECT count(*), sum(id) FROM orders") == [(rows, rows * (rows + 1) // 2)]
        return result

    def pipebeat(self, call):
        connections = {name: database.connection for name, database in self.databases.items()}
        steps = [self.route.step, *filter(None, [self.route.then])]
        return call(time_steps, self.home, connections, steps, self.made, self.rows if self.name == "read" else None)

    def plain(self):
        made = f"CREATE TABLE made AS {self.made}" if self.made else ""
        seconds = plain_duckdb(self.databases, self.route.plain, made) if self.route.plain else 0
        if self.name in ("upsert", "script"):
            target = self.databases["target"]
            seconds += timed(target.sql, native_upsert(target.kind) if self.name == "upsert" else SCRIPT).seconds
        return Timing(seconds)

    def psql(self):
        def command(name, sql):
            return [find_server_program("psql"), conninfo(self.databases[name]), "-Xqc", sql]

        def pipe():
            with subprocess.Popen(command("source", "COPY orders TO STDOUT"), stdout=subprocess.PIPE) as sender:
                subprocess.run(command("target", "COPY orders FROM STDIN"), stdin=sender.stdout, check=True)

        return timed(pipe)


@contextmanager
def servers(home, kind):
    """Gives a function that makes an empty database of a kind."""
    with Services(home) as services, ExitStack() as stack:
        mysql, numbers = stack.enter_context(MysqlServer()) if kind == "mysql" else None, count()
        yield lambda kind: {
            "postgresql": lambda: stack.enter_context(create_postgresql_database(services)),
            "mysql": lambda: mysql.create_database(),
            "sqlite": lambda: create_sqlite_database(home / f"{next(numbers)}.db"),
        }[kind]()


def time_routes(home, new_database, own, names, rows):
    sources = {}
    for name in names:
        if (own, name) == ("postgresql", "ingest-into") and "ingest-from" in names:
            continue  # the same work
        source, target = (own if kind == "own" else kind for kind in (ROUTES[name].source, ROUTES[name].target))
        if source and source not in sources:
            sources[source] = new_database(source)
            create(sources[source], "orders", rows)
        databases = ({"source": sources[source]} if source else {}) | (
            {"target": new_database(target)} if target else {}
        )
        trial = Trial(home, name, rows, databases)
        with in_own_process() as call:
            ours = partial(trial.checked, partial(trial.pipebeat, call))
            others = {"plain": partial(trial.checked, trial.plain)}
            if source == target == "postgresql" and not ROUTES[name].keyed:
                others["psql"] = partial(trial.checked, trial.psql)
            report(f"{own} {name}", rows, ours, **others)


def main():
    kind = argparse.ArgumentParser(add_help=False)
    kind.add_argument("kind", choices=["postgresql", "mysql", "sqlite"])
    arguments = parse_arguments(__doc__, ROUTES, [1000, 1_000_000], kind)
    use_shared_servers()
    home = create_temporary_directory()
    try:
        with servers(home, arguments.kind) as new_database:
            for rows in arguments.rows:
                time_routes(home, new_database, arguments.kind, arguments.jobs, rows)
    finally:
        remove_directory(home)


if __name__ == "__main__":
    main()
