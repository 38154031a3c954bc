import json
import logging
import random
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipelines.errors import AmbiguousInputError, StepError
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers import json_documents, json_structure
from pipelines.steps.base import NothingToDo

RECORDS = '[{"id": 1, "zip": "01067"}, {"zip": "90210", "id": 2, "day": "2027-01-15"}]'
ROWS = [{"id": 1, "zip": "01067", "day": None}, {"id": 2, "zip": "90210", "day": date(2027, 1, 15)}]
LINES = "".join(json.dumps(record) + "\r\n\r\n" for record in json.loads(RECORDS))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (RECORDS, "in.json"),
        (RECORDS.encode("utf-16"), "in.json"),
        (LINES, "in.jsonl"),
        (LINES.encode("utf-8-sig"), "in.json"),
        (f'{{"meta": {{"tags": ["a"]}}, "errors": [], "body": {{"orders": {RECORDS}}}}}', "in.json"),
    ],
)
def test_records_are_detected_in_each_document_layout(read_rows, content, name):
    assert read_rows(content, name) == ROWS


@pytest.mark.parametrize("indent", [None, 2])
def test_items_of_other_arrays_are_not_read_as_records(read_rows, indent):
    document = {"ids": [1, [2]], "links": [{"id": 8}], "none": [], "data": json.loads(RECORDS), "more": [{"id": 9}]}
    assert read_rows(json.dumps(document, indent=indent).replace("\n", "\r\n"), "in.json") == ROWS


def test_several_arrays_require_the_records_option(read_rows):
    document = f'{{"orders": {RECORDS}, "shops": [{{"id": 9}}]}}'
    with pytest.raises(StepError, match="Set `records` to one of: orders, shops"):
        read_rows(document, "in.json")
    assert read_rows(document, "in.json", records="orders") == ROWS
    assert list(read_rows(document, "in.json", records=".")[0]) == ["orders", "shops"]
    with pytest.raises(StepError, match=r"nothing at 'data'.*orders, shops"):
        read_rows(document, "in.json", records="data")


@pytest.mark.parametrize("template", ["%s", '{"data": %s}'])
def test_numbers_are_exact_and_strings_remain_strings(read_rows, template):
    records = r"""[{"sum": 12345678901234567.89, "id": 9007199254740993, "code": "12", "note": "a \"1.5\", -2"},
                   {"sum": 0.1, "id": 1, "code": "13", "note": ""}]"""
    assert read_rows(template % records, "in.json") == [
        {"sum": Decimal("12345678901234567.89"), "id": 9007199254740993, "code": "12", "note": 'a "1.5", -2'},
        {"sum": Decimal("0.1"), "id": 1, "code": "13", "note": ""},
    ]


def test_small_fractions_stay_exact(read_rows):
    assert read_rows('{"p": 0.00005}\n{"p": null}\n{"p": 0.1}', "in.jsonl") == [
        {"p": Decimal("0.00005")},
        {"p": None},
        {"p": Decimal("0.1")},
    ]


def test_a_long_number_does_not_reformat_other_numbers_in_its_record(read_rows):
    records = '{"id": 12345678901234567, "v": 1.10}\n{"id": 12345678901234568, "v": "1.2a"}'
    assert [row["v"] for row in read_rows(records, "in.jsonl")] == ["1.10", "1.2a"]


def test_nested_numbers_keep_every_digit(read_rows):
    nested = '{"sums":[12345678901234567.89,-1],"code":"12"}'
    assert read_rows(f'{{"a": {nested}}}\n{{"a": [0.5]}}', "in.jsonl") == [{"a": nested}, {"a": "[0.5]"}]


def test_a_record_with_many_shallow_lists_is_not_too_deep(read_rows):
    assert list(read_rows(json.dumps([{"a": 1}, {"b": [[1]] * 200}]), "in.json")[0]) == ["a", "b"]


def test_a_key_or_fraction_in_the_last_record_affects_the_schema(read_rows):
    rows = read_rows('{"a": 1}\n' * 30_000 + '{"a": 1.5, "b": "x"}', "in.jsonl")
    assert rows[-1] == {"a": Decimal("1.5"), "b": "x"}


def test_nested_values_round_trip_and_can_be_flattened(read_rows, harness):
    records = [{"a/b": 1, "who": {"name": "Ann", "home": {"zip": "01067"}}, "tags": [1, "x"]}]
    read_rows(json.dumps(records), "in.json", then=[{"type": "write_file", "path": "out.json"}])
    assert json.loads((harness.files / "out.json").read_text()) == records
    assert read_rows(json.dumps(records), "in.json", flatten=True) == [
        {"a/b": 1, "who_name": "Ann", "who_home_zip": "01067", "tags": '[1,"x"]'}
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a": }]', "line 2, column 7"),
        ('[{"a": 1}, {"a": 2}', "not valid JSON"),
        ("[1, 2]", "must be objects"),
        ('{"data": []}', "no rows"),
        ("[" + '{"a":' * 100_000 + "1" + "}" * 100_000 + "]", "nested more than 100"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_json_is_rejected_with_the_cause(read_rows, text, message):
    with pytest.raises(StepError, match=message):
        read_rows(text, "in.json")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=3),
    max_leaves=5,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(VALUES, max_size=4), VALUES, st.integers(1, 30))
def test_extracted_records_are_unchanged_for_any_chunk_size(tmp_path, monkeypatch, records, other_value, chunk_size):
    monkeypatch.setattr(json_documents, "CHUNK_SIZE", chunk_size)
    (path := tmp_path / "0").write_text(json.dumps({"a": other_value, "b": {"list": records, "c": other_value}}) * 2)
    records_file = json_documents.extract_records(SourceFile(path, "in.json", logging.getLogger()), ("b", "list"))
    assert records_file.path.read_text().splitlines() == list(map(json.dumps, records)) * 2


KEYS = st.sampled_from(["a", "b c", "é.", '"'])
STRUCTURES = st.recursive(
    st.sampled_from([None, True, 1, 0.5, 0.1 + 0.2, "1", '"}, 12345678901234567']),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(KEYS, children, max_size=2),
    max_leaves=4,
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.dictionaries(KEYS, STRUCTURES, min_size=1, max_size=2), min_size=2, max_size=6), st.booleans())
def test_skipping_records_that_match_the_structure_does_not_change_the_rows(read_rows, monkeypatch, records, flatten):
    def read_with_limits(scan_limits):
        monkeypatch.setattr(json_structure, "SCAN_LIMITS", scan_limits)
        return [list(row.items()) for row in read_rows(json.dumps(records), "in.json", flatten=flatten)]

    assert read_with_limits((1, 1, 1)) == read_with_limits(())


@pytest.mark.parametrize(
    ("last_record", "expected"),
    [
        ('{"n": 12345678901234567.89}', {"n": Decimal("12345678901234567.89")}),
        ('{"n": 12345678901234567.89, "s": "x: 12345678901234567"}', {"s": "x: 12345678901234567"}),
        ('{"s": [1]}', {"s": "[1]"}),
        ('{"o": {"k": 1, "new": 2}}', {"o_new": 2}),
        ('{"l": [[0.123456789012345678901]]}', {"l": "[[0.123456789012345678901]]"}),
        ('{\n"n": 2\n}', {"n": 2}),
    ],
)
def test_a_late_record_with_a_new_structure_is_read_completely(read_rows, monkeypatch, last_record, expected):
    monkeypatch.setattr(json_structure, "SCAN_LIMITS", (2,))
    rows = read_rows('{"n": 1, "s": "x", "o": {"k": 1}, "l": [[1]]}\n' * 5 + last_record, "in.jsonl", flatten=True)
    assert rows[-1].items() >= expected.items()


def test_keys_may_be_empty_or_differ_only_in_letter_case(read_rows):
    record = r'{"a": 1, "A": [2], "": 3, "o": {"x": 4}, "O": {"y": 5}, "n\u0000/": 6, "it\u0027s": 7}'
    expected = {"a": 1, "A_2": "[2]", "column_3": 3, "o_x": 4, "O_y": 5, "n/": 6, "it's": 7}
    assert read_rows(record, "in.jsonl", flatten=True) == [expected]
    assert read_rows('{"": 1}', "in.jsonl") == [{"column_1": 1}]


def test_the_deepest_record_can_be_flattened(read_rows):
    assert read_rows('{"a":' * 99 + "1" + "}" * 99, "in.jsonl", flatten=True) == [{"_".join("a" * 99): 1}]


def test_small_floats_without_an_exponent_stay_floats(read_rows):
    assert read_rows("a,b\n0.000012345678901234568,x\n")[0]["a"] == 0.000012345678901234568


def test_an_allowed_empty_list_ends_the_run(read_rows):
    with pytest.raises(NothingToDo):
        read_rows("[]", "in.json", allow_empty=True)


@pytest.mark.parametrize(
    ("document", "expected_paths"),
    [
        ({"columns": [{"name": "id"}], "rows": [[1], [2]]}, ["columns"]),
        ({"cols": [{"name": "id"}], "table": [[1], [2]]}, ["cols"]),
        ({"columns": ["id"], "data": [[1], [2]]}, []),
        ({"axes": [{"name": "x"}], "data": [1, 2]}, ["axes"]),
        ({"orders": [{"id": 1}], "filter": {"items": [{"id": 9}]}}, ["orders", "filter.items"]),
        ({"orders": [{"id": 1}, {"id": 2}], "results": [{"ok": True}]}, ["orders", "results"]),
        ({"id": 1, "links": [{"rel": "self"}]}, ["links"]),
        ({"a.b": [{"id": 1}], "$values": [{"id": 2}]}, ["a.b", "$.$values"]),
    ],
    ids=str,
)
def test_each_candidate_of_an_ambiguous_document_selects_records(read_rows, document, expected_paths):
    with pytest.raises(AmbiguousInputError, match="`records`") as failure:
        read_rows(json.dumps(document), "in.json")
    assert failure.value.candidates == [{"records": path} for path in [*expected_paths, "."]]
    assert all(read_rows(json.dumps(document), "in.json", **options) for options in failure.value.candidates)


def test_metadata_does_not_make_a_document_ambiguous(read_rows):
    assert read_rows(json.dumps({"fields": [{"name": "id"}] * 3, "data": [{"id": 1}]}), "in.json") == [{"id": 1}]
    assert read_rows('{"id": 1, "value": [1], "line": [[1]]}', "in.json") == [
        {"id": 1, "value": "[1]", "line": "[[1]]"}
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_repeated_key_is_rejected_at_any_position(read_rows, monkeypatch, seed):
    monkeypatch.setattr(json_structure, "SCAN_LIMITS", (3,))
    generator, is_nested = random.Random(seed), bool(seed % 2)
    records = [[f'"{key}": 1' for key in generator.sample("abc", generator.randint(1, 3))] for _ in range(8)]
    members = generator.choice(records)
    members.insert(generator.randint(0, len(members)), members[0].replace("1", generator.choice(["2", "null", '"1"'])))
    template = '{"o": {%s}}\n' if is_nested else "{%s}\n"
    with pytest.raises(StepError, match="twice"):
        read_rows("".join(template % ", ".join(record) for record in records), "in.jsonl", flatten=seed % 4 > 0)


def test_a_repeated_key_that_loses_no_value_is_accepted(read_rows):
    assert read_rows('{"a": 1, "a": 1, "o": {"b": 1, "b": 2}}', "in.jsonl") == [{"a": 1, "o": '{"b":1,"b":2}'}]


@pytest.mark.parametrize(
    "text",
    [
        '{"a": {"0": 1, "1": 3}, "b": {"0": 2, "1": 4}}',
        '{"a": [1, 3], "b": [2, 4]}',
        '{"range": "A1:B2", "values": [["a", "b"], [1, 2]]}',
    ],
)
def test_a_table_in_another_shape_is_one_record_only_on_request(read_rows, text):
    with pytest.raises(AmbiguousInputError, match="`records`") as error:
        read_rows(text, "in.json")
    assert len(read_rows(text, "in.json", **error.value.candidates[-1])) == 1


def test_an_ambiguous_string_among_numbers_remains_text(read_rows):
    assert read_rows('[{"v": 1.5}, {"v": "1,250"}]', "in.json") == [{"v": "1.5"}, {"v": "1,250"}]
