import json

import pytest
from django.http import QueryDict

from pipebeat.web.options import OptionsForm
from pipelines.connectors.registry import CONNECTION_KINDS, get_connection_class
from pipelines.definition import dump_step_options
from pipelines.errors import InvalidInputError
from pipelines.steps.registry import get_step_class, get_step_classes, parse_step
from tests.integration.web.editor_page import Fields

EVERY_STEP = {"name": "a <b>", "when": "not dry", "retries": 2, "retry_delay": "1 minute", "timeout": "90 minutes"}
EXAMPLES = {
    "read_file": {"path": "in/*.csv", "types": {"z": "text", "a": "date"}, "detect_types": False, "header_row": 3},
    "write_file": {"path": "out-${date}.csv", "separator": ";", "decimal": "comma", "header": False},
    "read_database": {"connection": "shop", "schema": "s", "table": "t", "watermark": "at", "look_back": "1 hour"},
    "write_database": {"connection": "shop", "table": "t", "mode": "upsert", "key": ["b", "a"]},
    "ingest_tables": {"connection": "a", "destination": "b", "tables": ["y", "x"], "watermarks": {"y": "at"}},
    "sql_script": {"connection": "shop", "sql": "DELETE FROM t\nWHERE a < '</textarea>';\n\nSELECT 1"},
    "read_http": {"connection": "api", "path": "/o", "query": {"z": "1", "a": ""}, "max_pages": 5},
    "webhook": {"connection": "api", "method": "PUT", "body": '{\n  "a": 1\n}'},
    "send_email": {"connection": "mail", "to": ["a@example.com", "b@example.com"], "body": "\nHello,\n\n  you\n"},
    "select": {"columns": ["b, c", ' "a" ']},
    "drop": {"columns": ["größe"]},
    "rename": {"columns": {"2": "two", "1": "one"}},
    "cast": {"columns": {"a": "integer"}, "missing": ["n/a"], "date_order": "day_first"},
    "derive": {"columns": {"z": "a + 1", "b": "CASE WHEN z > 1\nTHEN 1 END"}},
    "filter": {"where": "a > 1 AND b <> '&amp;'"},
    "remove_duplicates": {"columns": ["id"], "keep": "last"},
    "sort": {"by": ["b desc", "a"]},
    "limit": {"rows": 10, "skip": 2},
    "clean_text": {"trim": False, "replace": {" ": "_", "x": ""}, "case": "upper"},
    "fill_nulls": {"values": {"a": "0"}, "from_above": ["b"]},
    "split": {"column": "a", "separator": " ", "into": ["x", "y"], "keep_original": True},
    "hash": {"columns": ["a"], "salt": " s ", "algorithm": "md5"},
    "flatten": {"separator": ".", "explode": "lines"},
    "aggregate": {"by": ["a"], "columns": {"total": "sum(b)"}},
    "sql": {"query": "SELECT *\nFROM t"},
    "use": {"step": "orders"},
    "join": {"step": "orders", "by": ["id"], "how": "inner", "prefix": "o "},
    "union": {"steps": ["b", "a"], "allow_missing_columns": True},
    "check": {"not_null": ["a"], "expressions": ["a > 0"], "min_rows": 0, "on_failure": "warn"},
    "python": {"function": "reports.sales:build"},
    "command": {"argv": ["sh", "-c", "echo 1\necho 2"], "env": {"B": "1", "A": "2"}},
}


def sent_from(form):
    return Fields(str(form)).data


@pytest.mark.parametrize("name", get_step_classes())
def test_every_step_types_form_gives_back_its_options(name):
    options = dump_step_options(parse_step({"type": name, **EVERY_STEP, **EXAMPLES[name]}))
    sent = sent_from(OptionsForm(get_step_class(name), values=options, omit=["type"]))
    # From nothing, so that every value has to be read from the page.
    form = OptionsForm(get_step_class(name), sent, values={"type": name}, omit=["type"])
    assert form.is_valid(), form.errors
    assert json.dumps(dump_step_options(parse_step(form.entered()))) == json.dumps(options)


def test_values_that_a_page_cannot_show_are_kept_while_untouched():
    values = {"type": "command", "argv": ["tool", ""], "stdin": "a\r\nb", "cwd": ""}
    sent = sent_from(OptionsForm(get_step_class("command"), values=values, omit=["type"]))
    assert OptionsForm(get_step_class("command"), sent, values=values, omit=["type"]).entered() == values


def test_two_rows_of_the_same_name_are_refused_and_both_stay():
    sent = QueryDict("columns=a&columns=x&columns=a&columns=y")
    form = OptionsForm(get_step_class("rename"), sent, values={"type": "rename"}, omit=["type"])
    assert "same name" in form.errors["columns"][0]
    assert sent_from(OptionsForm(get_step_class("rename"), values=form.entered())).getlist("columns") == [
        "a",
        "x",
        "a",
        "y",
    ]


@pytest.mark.parametrize("kind", CONNECTION_KINDS)
def test_no_connections_form_shows_a_secret(kind):
    model = get_connection_class(kind)
    secrets = {name: "hunter2" for name, field in model.model_fields.items() if "SecretStr" in str(field.annotation)}
    sent = QueryDict(mutable=True)
    sent.update(secrets)
    form = OptionsForm(model, sent, values=secrets)
    assert "hunter2" not in str(form)
    assert secrets.items() <= form.entered().items()


@pytest.mark.parametrize(
    ("typed", "secret"), [("", {}), ("&password=new", {"password": "new"}), ("&password-remove=on", {"password": None})]
)
def test_a_stored_secret_is_kept_replaced_or_removed(typed, secret):
    sent = QueryDict(f"host=h&database=d&username=u{typed}")
    form = OptionsForm(get_connection_class("postgresql"), sent, stored_secrets=["password"])
    assert form.is_valid()
    assert form.entered() == {"host": "h", "database": "d", "username": "u"} | secret


def test_an_error_lands_on_its_control_and_unfolds_it():
    form = OptionsForm(get_connection_class("postgresql"), QueryDict("host=h&database=d&username=u"))
    assert '"rare" open' not in str(form)
    form.refuse(InvalidInputError("No such file.", "options.ca_file"))
    assert form.errors == {"ca_file": ["No such file."]}
    assert '"rare" open' in str(form)
