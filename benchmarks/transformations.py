"""Times each transformation beside the equivalent DuckDB query, which neither validates nor preserves row order.

python -m benchmarks.transformations [JOB ...] [--rows 1000 5000000]

A step's time includes its sample for the run page. A command does not read the table, so its baseline is a subprocess.
"""

import subprocess

from benchmarks.measurement import (
    WIDE_COLUMNS,
    measure_call,
    open_step_context,
    report_comparison,
    run_for_each_shape,
    run_steps,
)

ORDERS_SQL = """
SELECT (hash(i) % ({rows} * 4))::BIGINT AS id, (hash(i + 1) % 1000)::BIGINT AS shop,
       ((hash(i + 2) % 100000) / 100)::DECIMAL(12,2) AS amount, amount::VARCHAR AS price,
       (DATE '2020-01-01' + (i % 900)::INT)::VARCHAR AS day, 'u' || i || '@example.org' AS email,
       nullif(i % 10, 0) AS stars, {{'city': 'c' || i % 99, 'floor': i % 7}} AS address
FROM range({rows}) t(i)
"""

# Each job is a step's options, and a query over `t` and `shops`.
JOBS = {
    "select": ({"columns": ["id", "amount"]}, "SELECT id, amount FROM t"),
    "drop": ({"columns": "email"}, "SELECT * EXCLUDE (email) FROM t"),
    "rename": ({"columns": {"id": "key"}}, "SELECT * RENAME (id AS key) FROM t"),
    "cast": (
        {"columns": {"price": "decimal(12,2)", "day": "date"}},
        "SELECT * REPLACE (price::DECIMAL(12,2) AS price, day::DATE AS day) FROM t",
    ),
    "derive": ({"columns": {"gross": "amount * 1.19"}}, "SELECT *, amount * 1.19 FROM t"),
    "filter": ({"where": "shop IN (1, 2) OR amount > 500"}, "FROM t WHERE shop IN (1, 2) OR amount > 500"),
    "remove_duplicates": ({"columns": "id"}, "SELECT DISTINCT ON (id) * FROM t"),
    "sort": ({"by": ["day", "amount desc"]}, "FROM t ORDER BY day, amount DESC"),
    "limit": ({"rows": 100}, "FROM t LIMIT 100"),
    "clean_text": ({"columns": "email", "case": "upper"}, "SELECT * REPLACE (upper(trim(email)) AS email) FROM t"),
    "fill_nulls": ({"values": {"stars": 0}}, "SELECT * REPLACE (coalesce(stars, 0) AS stars) FROM t"),
    "split": (
        {"column": "email", "separator": "@", "into": ["user", "host"]},
        "SELECT * EXCLUDE (email), split_part(email, '@', 1), split_part(email, '@', 2) FROM t",
    ),
    "hash": ({"columns": "email"}, "SELECT * REPLACE (sha256(email) AS email) FROM t"),
    "flatten": ({}, "SELECT * EXCLUDE (address), unnest(address) FROM t"),
    "aggregate": ({"by": "shop", "columns": {"total": "sum(amount)"}}, "SELECT shop, sum(amount) FROM t GROUP BY 1"),
    "join": ({"step": "shops", "by": "shop"}, "FROM t LEFT JOIN shops USING (shop)"),
    "union": ({"steps": "shops", "allow_missing_columns": True}, "FROM t UNION ALL BY NAME FROM shops"),
    "use": ({"step": "shops"}, "FROM shops"),
    "sql": ({"query": "FROM input WHERE stars > 5"}, "FROM t WHERE stars > 5"),
    "check": (
        {"not_null": "id", "unique": "email", "expressions": "amount >= 0"},
        "SELECT count(id), count(DISTINCT email), bool_and(amount >= 0) FROM t",
    ),
    "python": ({"function": "benchmarks.transformations:as_relation"}, "FROM t WHERE stars > 5"),
    "python/arrow": ({"function": "benchmarks.transformations:as_arrow"}, "FROM t WHERE stars > 5"),
    "command": ({"argv": ["true"]}, None),
}

# Additional columns of the wide table. Steps that can process every column do so.
EXTRA_COLUMNS = [f"c{index}" for index in range(WIDE_COLUMNS - 8)]


def format_per_column(expression):
    return ", ".join(expression.format(name) for name in EXTRA_COLUMNS)


WIDE_JOBS = JOBS | {
    "select": ({"columns": EXTRA_COLUMNS}, f"SELECT {format_per_column('{}')} FROM t"),
    "rename": (
        {"columns": {name: f"new_{name}" for name in EXTRA_COLUMNS}},
        f"SELECT {format_per_column('{0} AS new_{0}')} FROM t",
    ),
    "cast": ({"columns": dict.fromkeys(EXTRA_COLUMNS, "integer")}, f"SELECT {format_per_column('{}::BIGINT')} FROM t"),
    "derive": (
        {"columns": {name: f"{name} || 'x'" for name in EXTRA_COLUMNS}},
        "SELECT " + format_per_column("{} || 'x'") + " FROM t",
    ),
    "remove_duplicates": ({}, "SELECT DISTINCT * FROM t"),
    "clean_text": ({"columns": EXTRA_COLUMNS}, f"SELECT {format_per_column('trim({})')} FROM t"),
    "fill_nulls": (
        {"values": dict.fromkeys(EXTRA_COLUMNS, "0")},
        "SELECT " + format_per_column("coalesce({}, '0')") + " FROM t",
    ),
    "hash": ({"columns": EXTRA_COLUMNS}, f"SELECT {format_per_column('sha256({})')} FROM t"),
    "check": ({"not_null": EXTRA_COLUMNS}, f"SELECT {format_per_column('count({})')} FROM t"),
}


def as_relation(run):
    return run.table.filter("stars > 5")


def as_arrow(run):
    return as_relation(run).to_arrow_table()


def measure_job(directory, job, rows, is_wide):
    options, query = (WIDE_JOBS if is_wide else JOBS)[job]
    extra_columns = ", " + format_per_column("(id % 900)::VARCHAR AS {}") if is_wide else ""

    def measure_on_new_tables(work):
        with open_step_context(directory) as ctx:
            ctx.tables.replace("SELECT range AS shop, 'Shop ' || range AS title FROM range(1000)")
            ctx.tables.register_output("shops")
            ctx.tables.replace(f"SELECT *{extra_columns} FROM ({ORDERS_SQL.format(rows=rows)})")
            ctx.tables.get_summary()
            return measure_call(work, ctx)

    def run_step(ctx):
        run_steps(ctx, {"type": job.partition("/")[0], **options})

    def run_baseline(ctx):
        if query:
            names = f"WITH t AS (FROM {ctx.tables.current}), shops AS (FROM {ctx.tables.get_named_table('shops')})"
            ctx.tables.db.execute(f"CREATE TABLE plain AS {names} {query}")
        else:
            subprocess.run(options["argv"])

    report_comparison(
        job, rows, lambda: measure_on_new_tables(run_step), is_wide, plain=lambda: measure_on_new_tables(run_baseline)
    )


if __name__ == "__main__":
    run_for_each_shape(__doc__, JOBS, measure_job)
