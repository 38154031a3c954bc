import json
import subprocess
import sys
import textwrap

import jsonschema_rs
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from pipebeat.cli import main
from pipebeat.definitions import yaml_parser
from pipebeat.definitions.loader import load_definitions
from pipebeat.definitions.sources import SourceFile, read_paths
from pipebeat.definitions.validation import validate_definitions
from pipebeat.definitions.yaml_writer import to_yaml
from pipelines.errors import InvalidInputError

HEAD = "project: sales\npipelines:\n  - name: orders\n"
STEP = "    steps: [{type: sort, by: a}]\n"


def read_texts(*texts):
    contents = [text if isinstance(text, bytes) else textwrap.dedent(text).encode() for text in texts]
    return load_definitions([SourceFile(f"{index}.yaml", content) for index, content in enumerate(contents, 1)])


def pipeline_of(text):
    return next(iter(read_texts(text).projects["sales"].pipelines.values())).value


def mistake(*texts):
    with pytest.raises(InvalidInputError) as caught:
        validate_definitions(read_texts(*texts))
    return str(caught.value)


def test_a_value_means_what_was_typed():
    pipeline = pipeline_of("""
        project: sales
        pipelines:
          - name: 007
            description: no
            retries: 010
            params: {code: {default: 1.10}, send: {type: boolean, default: no}, n: {type: integer, default: 5}}
            steps:
              - {type: command, argv: [true, on, 09:00, 007, 1.10, 1_000, null, 2027-01-31], env: {NO: off}}
              - {type: sort, by: 2024}
            schedules:
              - {working_day: 3, at: 09:00, ready_by: 10:30, enabled: off, notify_on_failure: yes}
    """)
    assert (pipeline.name, pipeline.description, pipeline.retries) == ("007", "no", 10)
    assert [parameter.default for parameter in pipeline.params.values()] == ["1.10", False, 5]
    assert pipeline.steps[0].argv == ["true", "on", "09:00", "007", "1.10", "1_000", "null", "2027-01-31"]
    assert (pipeline.steps[0].env, pipeline.steps[1].by) == ({"NO": "off"}, ["2024"])
    assert pipeline.schedules[0].dump_options() == {
        "working_day": 3,
        "at": "09:00",
        "ready_by": "10:30",
        "enabled": False,
        "notify_on_failure": True,
    }


def test_a_json_body_keeps_its_numbers_apart_from_its_text():
    body = '{n: 5, price: 10.50, ok: true, none: [null], text: "5", code: 007, country: NO}'
    step = pipeline_of(f"{HEAD}    steps: [{{type: webhook, connection: c, query: {{v: 1.10}}, body: {body}}}]").steps[
        0
    ]
    expected = {"n": 5, "price": 10.5, "ok": True, "none": [None], "text": "5", "code": "007", "country": "NO"}
    assert (json.loads(step.body), step.query) == (expected, {"v": "1.10"})


def test_anchors_and_merges_share_options():
    pipeline = pipeline_of(
        "x-berlin: &berlin {timezone: Europe/Berlin, every: 1 day}\n"
        + f"{HEAD}{STEP}    description:\n    schedules: [*berlin, {{<<: *berlin, every: 2 days}}]"
    )
    assert [(item.timezone, item.every) for item in pipeline.schedules] == [
        ("Europe/Berlin", "1 day"),
        ("Europe/Berlin", "2 days"),
    ]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (
            "    steps:\n      - {type: sort, by: a}\n      - type: sort\n        bye: a",
            "7: pipeline orders, step 2, bye",
        ),
        (f"{STEP}    schedules:\n      - cron: 61 * * * *", "6: pipeline orders, schedule 1, cron: "),
        (f"{STEP}    schedules:\n      - {{every: 1h, timezon: UTC}}", "Did you mean 'timezone'?"),
        (f"{STEP}    schedules:\n      - {{cron: 0 6 * * 1,3}}", "text that holds a comma needs quotes"),
        (f"{STEP}    schedules:\n      - cron: */5 * * * *", "needs quotes"),
        (f"{STEP}    schedules:\n      cron: 0 6 * * *", "5: pipeline orders, schedules: Expected a list"),
        (f"{STEP}    schedules: [daily]", "schedule 1: Expected options"),
        (f"{STEP}    schedules: [{{every: 1h, name: a}}, {{every: 2h, name: a}}]", "already has a schedule called"),
        (f"{STEP}    schedules: [{{every: 1h, params: {{a: 1}}}}]", "There is no parameter 'a'"),
        (f"{STEP}    schedules: [{{after: nothing}}]", "5: pipeline orders, schedule 1, after: These files define no"),
        (f"{STEP}    name: again", "5: 'name' is given twice"),
        (f"{STEP}  - name: orders\n{STEP}", "5: pipeline orders, name: 1.yaml:3 already defines"),
        ("\tsteps: []", "Indent with spaces"),
        ("    retries:\xa02\n" + STEP, "no-break space"),
        ("    steps: !!python/object/apply:os.getcwd []", "4: Tags such as"),
        ("", "3: pipeline orders: A pipeline needs at least one step"),
    ],
)
def test_a_mistake_names_its_file_line_place_and_cause(rest, expected):
    found = mistake(HEAD + rest)
    assert found.startswith("1.yaml:")
    assert expected in found


def test_one_try_shows_the_mistakes_of_every_file():
    found = mistake(HEAD, "project: other\n---\nprojekt: x", "description: caf\xe9".encode("latin-1"))
    assert [line.split(": ")[0] for line in found.splitlines()] == ["1.yaml:3", "2.yaml:3", "3.yaml:1"]


def test_a_circle_across_files_is_refused_with_its_path():
    first = f"{HEAD}{STEP}    schedules: [{{after: [shop/orders, elsewhere/x]}}]"
    second = f"{HEAD.replace('sales', 'shop')}{STEP}    schedules: [{{cron: '@daily', wait_for: sales/orders}}]"
    assert validate_definitions(read_texts(first)) == ["elsewhere/x", "shop/orders"]
    assert "circle: sales/orders → shop/orders → sales/orders" in mistake(first, second)


def test_files_may_repeat_a_pool_but_not_disagree():
    assert read_texts("pools: {db: 2}", "pools: {db: 2}").pools["db"].value == 2
    assert "1.yaml:1 defines 'db' otherwise" in mistake("pools: {db: 2}", "pools: {db: 3}")


def chain(first, link, count):
    return f"x-0: &a0 {first}\n" + "".join(f"x-{n + 1}: &a{n + 1} {link.format(f'*a{n}')}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param("[" * 100_000, "nested 40 deep", id="nesting"),
        pytest.param(chain("[]", "[{0}]", 50), "nested 40 deep", id="nesting by aliases"),
        pytest.param(chain("[a]", "[{0}, {0}, {0}, {0}]", 30), "2,000,000 values", id="many aliases"),
        pytest.param(chain("a" * 10**6, "[{0}, {0}]", 6), "20 MB of text", id="long aliases"),
        pytest.param("x-a: &a [*a]", "No earlier value", id="itself"),
        pytest.param(b"#" * (yaml_parser.MAX_BYTES + 1), "20 MB at most", id="size"),
    ],
)
def test_input_past_a_limit_is_refused(text, limit):
    assert limit in mistake(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    text = f"{HEAD}    description: café\n{STEP}"
    assert pipeline_of(text.replace("\n", "\r\n").encode(encoding)) == pipeline_of(text)


def test_a_folder_stands_for_its_visible_yaml_files(tmp_path):
    for name in ("a.yaml", "deep/b.YML", ".github/ci.yml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
    names = [source.name for source in read_paths([tmp_path, tmp_path / "a.yaml"])]
    assert names == [str(tmp_path / "a.yaml"), str(tmp_path / "deep/b.YML")]


texts = st.text() | st.sampled_from(
    ["no", "007", "null", "", "~", "<<", "*/5 * * * *", "a: b", " a\n\tb \n\n", "a\x85b"]
)
trees = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=20)


@given(st.dictionaries(texts, trees))
def test_what_is_written_reads_back_the_same(document):
    assert yaml_parser.parse_yaml(to_yaml(document).encode()) == [document]


@given(st.text("ab:-[]{},&*<!?|>'\"#\n 1"))
def test_any_text_is_either_read_or_refused_in_words(text):
    with pytest.raises(InvalidInputError, match=r"^1\.yaml"):
        read_texts(f"{HEAD}    {text}".encode())


def test_the_schema_knows_the_options_of_each_step_type():
    schema = jsonschema_rs.validator_for(json.loads(CliRunner().invoke(main, ["schema"]).stdout))

    def accepts(step):
        pipeline = {"name": 7, "steps": [step], "schedules": [{"after": "a", "enabled": "no"}]}
        return schema.is_valid({"project": "sales", "pipelines": [pipeline]})

    assert accepts({"type": "sort", "by": ["a"]}) and accepts({"type": "sort", "by": "a"})
    assert accepts({"type": "webhook", "connection": "c", "body": {"n": 5}})
    assert not accepts({"type": "sort", "path": "a"})
    assert not accepts({"type": "shuffle"})


def test_validate_loads_neither_django_nor_a_table_engine():
    command = [sys.executable, "-X", "importtime", "-m", "pipebeat", "validate", "-"]
    done = subprocess.run(command, input=HEAD + STEP, capture_output=True, text=True, check=True)
    assert done.stdout == "Valid: 1 project, 1 pipeline, 0 schedules.\n"
    assert not {"django", "celery", "duckdb", "pyarrow"} & set(done.stderr.split())
