"""Values that a pipeline hashes or drops reach no stored record of its runs."""

import json
import random

import pytest

from executions.models import Attempt, Run
from executions.services import run_control
from pipelines.services.connections import save_connection
from pipelines.steps.base import NothingToDo
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline
from tests.support.servers.databases import create_postgresql_database

MARKER = "kestrel"  # in every value that must stay hidden
PEOPLE_CSV = """\
id,email,city
1,kestrel.a@example.com,Oslo
2,kestrel.b@example.com,Lima
3,kestrel.b@example.com,Oslo
"""
FILES = {
    "people.csv": PEOPLE_CSV,
    "titled.csv": f"Report for kestrel.z@example.com\n\n{PEOPLE_CSV}",
    "orders.csv": "order_id,person,city\n7,1,Bern\n8,2,Bern\n",
    "ragged.csv": PEOPLE_CSV.replace("Lima", "Lima,x,y"),
    "people.json": '[{"id": 1, "person": {"email": "kestrel.a@example.com", "city": "Oslo"}}]',
}
READ = {"type": "read_file", "path": "people.csv"}
ORDERS = {"type": "read_file", "path": "orders.csv"}
PEOPLE = READ | {"name": "people"}
JOIN = {"type": "join", "step": "people", "by": "person", "other_by": "id"}


def build_step(type, columns, **options):
    return {"type": type, "columns": columns, **options}


def build_query(query):
    return {"type": "sql", "query": query}


def build_python_step(function):
    return {"type": "python", "function": f"{__name__}:{function.__name__}"}


HASH, DROP = build_step("hash", "email"), build_step("drop", "email")


def print_and_raise(run):
    rows = run.table.fetchall()
    print("Loaded", rows, rows[0][1].upper()[:9])
    try:
        int(rows[0][1])
    except ValueError as error:
        run.log.exception("Cannot convert %s", rows[0][1])
        raise RuntimeError(f"Unknown address {rows[1][1]}") from error


def stop_with_value(run):
    raise NothingToDo(f"Already sent to {run.table.fetchall()[0][1]}")


def rename_in_code(run):
    return run.table.project("id, email AS contact, city")


@pytest.fixture
def run_steps(project):
    for name, content in FILES.items():
        (project.directory / name).write_text(content)

    def run_steps(*steps, **options):
        """Return the run's status, its step records, and all of its stored text."""
        run = run_control.trigger_run(SYSTEM, make_pipeline(project, steps=list(steps), **options))
        execute_queued_runs()
        run, attempt = Run.objects.get(pk=run.pk), Attempt.objects.get(run=run)
        return run.status, attempt.steps, f"{json.dumps(attempt.steps)} {attempt.log} {attempt.reason} {run.reason}"

    return run_steps


SUCCESSFUL_PIPELINES = {
    "drop": [READ, DROP],
    "dropped line": [READ | {"path": "titled.csv"}, DROP],
    "select": [READ, build_step("select", ["id", "CITY"])],
    "rename": [READ, build_step("rename", {"Email": "contact"}), build_step("hash", "contact")],
    "swap": [READ, build_step("rename", {"email": "city", "city": "email"}), build_step("hash", "city")],
    "derived source": [READ, build_step("derive", {"key": "lower(email)"}), build_step("hash", "key")],
    "derived copy": [READ, build_step("derive", {"a": "email.upper()", "b": "a || '!'"}), HASH],
    "replaced": [READ, build_step("derive", {"email": "md5(email)"})],
    "overwritten": [READ, build_step("derive", {"email": "'none'"})],
    "split": [
        READ,
        {"type": "split", "column": "email", "separator": "@", "into": ["user", "domain"]},
        build_step("hash", "user"),
    ],
    "flatten": [READ | {"path": "people.json"}, {"type": "flatten"}, build_step("select", ["id", "person_city"])],
    "aggregate": [READ, build_step("aggregate", {"people": "count(DISTINCT email)"}, by="city")],
    "join": [PEOPLE, ORDERS, JOIN, HASH],
    "join prefix": [PEOPLE, ORDERS, JOIN | {"prefix": "p_"}, build_step("drop", "p_email")],
    "join columns": [PEOPLE, ORDERS, JOIN | {"columns": "city"}],
    "join collision": [PEOPLE, READ, HASH, JOIN | {"by": "id"}, build_step("drop", "people_email")],
    "union": [PEOPLE, READ, {"type": "union", "steps": "people"}, HASH],
    "use": [PEOPLE, ORDERS, {"type": "use", "step": "people"}, DROP],
    "sql omits": [READ, build_query("SELECT id, city FROM input")],
    "sql alias": [READ, build_query("SELECT city FROM input AS city")],
    "sql union": [READ, build_query("SELECT city AS a FROM input UNION SELECT md5(email) AS a FROM input ORDER BY a")],
    "sql hashes": [READ, build_query("SELECT * REPLACE (sha256(email) AS email) FROM input")],
    "sql excludes": [READ, build_query("SELECT * EXCLUDE (email) FROM input")],
    "sql renames": [
        READ,
        build_query("WITH t AS (SELECT email AS e, city FROM input) SELECT trim(e) AS c, city FROM (FROM t)"),
        build_step("hash", "c"),
    ],
    "sql row": [READ, build_query("SELECT *, to_json(p) AS document FROM input p"), HASH],
    "sql unnamed": [READ, build_query("SELECT *, upper(email) FROM input"), HASH],
    "sql join": [
        PEOPLE,
        ORDERS,
        build_query("SELECT o.*, p.email AS contact, p.city AS home FROM input o JOIN people p ON p.id = o.person"),
        build_step("drop", "contact"),
    ],
    "sql duplicate": [
        READ,
        build_query("SELECT a.city, a.email, b.email FROM input a, input b"),
        build_step("hash", "email_1"),
    ],
    "sql not understood": [READ, build_query("SELECT c AS city, b FROM input t(a, b, c)"), build_step("hash", "b")],
    "python": [READ, build_python_step(rename_in_code), build_step("hash", "contact")],
    "skipped rename": [READ, build_step("rename", {"email": "contact"}, when="flag"), HASH],
    "warning": [READ, {"type": "check", "unique": "email", "on_failure": "warn"}, HASH],
    "set aside": [
        READ,
        {"type": "check", "unique": "email", "on_failure": "set_aside", "bad_rows_path": "bad.csv"},
        DROP,
    ],
    "duplicate key": [PEOPLE, READ, {"type": "join", "step": "people", "by": "email"}, HASH],
}


@pytest.mark.parametrize("name", SUCCESSFUL_PIPELINES)
def test_samples_and_logs_omit_hidden_values_and_keep_other_columns(run_steps, name):
    status, records, text = run_steps(
        *SUCCESSFUL_PIPELINES[name], params={"flag": {"type": "boolean", "default": False}}
    )
    assert status == "succeeded", text
    assert MARKER not in text.lower()
    assert "Oslo" in json.dumps([record for record in records if "sample" in record][-1]["sample"])


FAILING_STEPS = {
    "check unique": ({"type": "check", "unique": ["email"]}, "Row 3: email is repeated: (hidden)"),
    "check types": ({"type": "check", "types": {"email": "date", "city": "integer"}}, "become integer: Oslo"),
    "cast": (build_step("cast", {"email": "integer"}), "Row 1, column 'email': (hidden) cannot become integer"),
    "cast other column": (build_step("cast", {"city": "integer"}), "'Oslo' cannot become integer"),
    "flatten": (build_step("flatten", "email"), "cannot become json"),
    "sql": ({"type": "filter", "where": "strptime(upper(email), '%Y') IS NULL"}, "InvalidInputException"),
    "sql wildcard": ({"type": "filter", "where": "COLUMNS('e.*')::INTEGER > 0"}, "convert string (hidden) to INT32"),
    "sql row": (build_query("SELECT * FROM input t WHERE t::VARCHAR::INTEGER > 0"), "Oslo"),
    "sql column alias": (build_query("SELECT * FROM input t(id, a, city) WHERE a::INTEGER > 0"), "Could not convert"),
    "sql other column": ({"type": "filter", "where": "city::INTEGER > 0"}, "'Oslo'"),
    "sql unknown column": ({"type": "filter", "where": "email = adress"}, "no column 'adress'"),
    "python": (build_python_step(print_and_raise), "RuntimeError: Unknown address"),
    "reader type": (READ | {"types": {"email": "integer"}}, "column 'email'"),
    "reader other column": (READ | {"types": {"city": "integer"}}, "'Oslo'"),
    "reader row": (READ | {"path": "ragged.csv"}, "ragged.csv"),
    "writer": (
        {"type": "write_file", "path": "out.csv", "separator": "§", "encoding": "ascii", "header": False},
        "ascii",
    ),
}


@pytest.mark.parametrize("name", FAILING_STEPS)
def test_errors_omit_hidden_values_and_keep_the_cause(run_steps, name):
    step, expected = FAILING_STEPS[name]
    steps = [step] if step["type"] == "read_file" else [READ, step]
    status, records, text = run_steps(*steps, build_step("rename", {"email": "contact"}), build_step("hash", "contact"))
    assert status == "failed"
    assert MARKER not in text.lower()
    assert expected in records[-1]["message"]
    assert "Traceback" in records[-1]["traceback"]


def test_a_sql_error_omits_the_hidden_values_of_a_named_table(run_steps):
    numbers = build_query("SELECT 1 AS id, 2 AS email")
    status, _, text = run_steps(PEOPLE, numbers, build_query("SELECT * FROM input NATURAL JOIN people"), HASH)
    assert status == "failed"
    assert MARKER not in text


def test_the_reason_of_an_early_stop_omits_hidden_values(run_steps):
    status, records, text = run_steps(READ, build_python_step(stop_with_value), HASH)
    assert (status, records[-1]["message"][:15]) == ("succeeded", "Already sent to")
    assert MARKER not in text


def test_a_database_error_omits_hidden_values(run_steps, project, services):
    with create_postgresql_database(services) as database:
        database.sql("CREATE TABLE people (id bigint, email text UNIQUE, city text)")
        save_connection(SYSTEM, "db", database.kind, database.options, [project])
        write = {"type": "write_database", "connection": "db", "table": "people", "mode": "append"}
        _, records, text = run_steps(READ, write, DROP)
    assert "violates unique constraint" in records[-1]["message"]
    assert MARKER not in text


def test_hashes_and_computed_numbers_are_shown(run_steps):
    _, records, _ = run_steps(READ, build_step("derive", {"double": "id * 2"}), HASH, build_step("drop", "id"))
    assert records[0]["sample"][0] == ["(hidden)", "(hidden)", "Oslo"]
    digest, *others = records[-1]["sample"][0]
    assert (len(digest), others) == (64, ["Oslo", "2"])


def test_a_pipeline_that_keeps_every_column_hides_nothing(run_steps):
    query = build_query("SELECT *, upper(email) AS key FROM input WHERE id > 0")
    _, _, text = run_steps(READ, query, build_step("derive", {"n": "1"}), build_step("cast", {"email": "date"}))
    assert "(hidden)" not in text
    assert f"'{MARKER}.a@example.com' cannot become date" in text


@pytest.mark.parametrize("seed", range(15))
def test_random_chains_of_copies_and_renames_leak_nothing(run_steps, seed):
    generator, steps, columns = random.Random(seed), [READ], ["email"]
    for index in range(generator.randint(1, 5)):
        old, new = generator.choice(columns), f"Column {index}"
        is_rename, step = generator.choice(
            [
                (True, build_step("rename", {old: new})),
                (True, build_query(f'SELECT * EXCLUDE ("{old}"), "{old}" AS "{new}" FROM input')),
                (False, build_step("derive", {new: f'upper("{old}")'})),
                (False, build_query(f'SELECT *, (SELECT max("{old}") FROM input) AS "{new}" FROM input')),
            ]
        )
        steps.append(step)
        columns = [name for name in columns if not (is_rename and name == old)] + [new]
    status, records, text = run_steps(*steps, build_step(generator.choice(["hash", "drop"]), generator.choice(columns)))
    assert status == "succeeded", text
    assert MARKER not in text.lower()
    assert all("Oslo" in record["sample"][0] for record in records)
