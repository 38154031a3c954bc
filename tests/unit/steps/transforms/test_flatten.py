import json
from decimal import Decimal

from pipelines.engine.sql_text import quote_text
from tests.unit.steps.transforms.helpers import build_table_step, get_column, get_step_error


def documents(*values, type="JSON"):
    return build_table_step("d", *(f"{quote_text(json.dumps(value))}::{type}" for value in values))


def test_nested_objects_become_columns_in_their_place(harness):
    start = build_table_step("a, c, z", "1, {'name': 'Ann', 'home': {'zip': '007'}, 'tags': [1]}, 2", "3, NULL, 4")
    rows = harness.run(start, {"type": "flatten"})
    assert list(rows[0].items()) == [("a", 1), ("c_name", "Ann"), ("c_home_zip", "007"), ("c_tags", [1]), ("z", 2)]
    assert rows[1]["c_home_zip"] is None


def test_json_keeps_its_values_and_gives_a_column_for_a_key_in_any_row(harness):
    first = {"n": 2**53 + 1, "p": 19.99, "zip": "007", "ok": True, "mixed": 1, "a/b": {"c.d": "x"}}
    rows = harness.run(documents(first, None, {"late": "y", "mixed": {"a": 1}}), {"type": "flatten", "separator": "."})
    assert list(rows[0].items()) == [
        ("d.n", 2**53 + 1),
        ("d.p", Decimal("19.99")),
        ("d.zip", "007"),
        ("d.ok", True),
        ("d.mixed", "1"),
        ("d.a/b.c.d", "x"),
        ("d.late", None),
    ]
    assert get_column(rows, "d.mixed") == ["1", None, '{"a":1}']


def test_text_is_read_as_json_only_when_it_is_named(harness):
    start = documents({"a": 1}, type="TEXT")
    assert list(harness.run(start, {"type": "flatten"})[0]) == ["d"]
    assert harness.run(start, {"type": "flatten", "columns": "d"}) == [{"d_a": 1}]
    assert "Row 1, column 'd'" in get_step_error(
        harness, build_table_step("d", "'{oops'"), {"type": "flatten", "columns": "d"}
    )


def test_exploding_a_list_keeps_the_rows_that_have_no_items(harness):
    step = {"type": "flatten", "explode": "d_items"}
    values = {"id": 1, "items": [{"sku": "b"}, {"sku": "a"}]}, {"id": 2, "items": []}, {"id": 3, "items": None}
    expected = [{"d_id": id, "d_items_sku": sku} for id, sku in [(1, "b"), (1, "a"), (2, None), (3, None)]]
    assert harness.run(documents(*values), step) == expected
    assert harness.run(documents(*values, type="JSON::STRUCT(id INT, items STRUCT(sku TEXT)[])"), step) == expected


def test_names_that_clash_are_refused(harness):
    assert "Two columns would be called" in get_step_error(
        harness, build_table_step("a, a_b", "{'b': 1}, 2"), {"type": "flatten"}
    )


def test_an_object_whose_keys_are_data_is_refused(harness):
    start = documents(dict.fromkeys(map(str, range(6000)), 1))
    assert "more than 5,000 columns" in get_step_error(harness, start, {"type": "flatten"})


def test_a_number_too_long_for_a_float_keeps_its_digits_as_text(harness):
    text = r'{"t": "a \" 1234567890.12345678901", "n": -1234567890.1234567890123, "p": 1.5}'
    [row] = harness.run(build_table_step("d", f"'{text}'::JSON"), {"type": "flatten"})
    assert row == {"d_t": 'a " 1234567890.12345678901', "d_n": "-1234567890.1234567890123", "d_p": Decimal("1.5")}
