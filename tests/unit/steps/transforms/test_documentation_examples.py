"""Runs the examples in docs/transformations.md on real files."""

import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import yaml

from pipelines.steps.parameters import Parameter
from pipelines.steps.registry import check_steps, parse_step
from tests.unit.steps.transforms.helpers import build_table_step, get_column

MARKDOWN = (Path(__file__).parents[4] / "docs/transformations.md").read_text("utf-8")
EXAMPLES = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", MARKDOWN, re.DOTALL)]
CLEAN_STEPS, CAST_STEPS, CHECK_STEPS, JOIN_STEPS, SQL_STEPS, COMMAND_STEPS = EXAMPLES


def test_every_example_can_be_saved():
    for example in EXAMPLES:
        assert check_steps([parse_step(step) for step in example], {"region": Parameter()}) is None


def test_cleaning_example(harness):
    lines = "Order No,email,price,quantity,updated_at", "1,A@x.org,10.00,,2027-01-02", "1,a@x.org,9.00,3,2027-01-01"
    (harness.files / "orders.csv").write_text("\n".join(lines))
    [row] = harness.run(*CLEAN_STEPS)
    assert (row["order_id"], row["gross"], len(row["email"])) == (1, Decimal("11.90"), 64)


def test_cast_example(harness):
    rows = harness.run(build_table_step("price, day", "'1.200,5', '1.2.2027'", "'n/a', 'n/a'"), *CAST_STEPS)
    assert rows == [{"price": Decimal("1200.5"), "day": date(2027, 2, 1)}, {"price": None, "day": None}]


def test_check_example(harness):
    lines = ["sku;price", *(f"Tür {index};{index},50" for index in range(99)), "Öl;auf Anfrage"]
    (harness.files / "prices.csv").write_bytes("\r\n".join(lines).encode())
    rows = harness.run({"type": "read_file", "path": "prices.csv"}, *CHECK_STEPS)
    assert get_column(rows, "price") == [index + Decimal("0.5") for index in range(99)]
    assert "Öl,auf Anfrage,100," in (harness.files / "rejected/prices-2027-03-15.csv").read_text("utf-8")


def test_join_example(harness):
    (harness.files / "rates.csv").write_text("currency,rate\nUSD,0.90\n")
    (harness.files / "deals.json").write_text(
        '[{"owner": {"name": "A"}, "value": {"amount": 10.1, "currency": "USD"}}]'
    )
    assert harness.run(*JOIN_STEPS[:5]) == [{"owner_name": "A", "deals": 1, "euros": Decimal("9.09")}]
    assert get_column(harness.run(*JOIN_STEPS), "currency") == ["USD"]


def test_sql_example_selects_the_previous_month(harness):
    source = build_table_step("region, day, amount", "'N', DATE '2027-02-28', 5", "'N', DATE '2027-03-01', 7")
    assert harness.run(source, *SQL_STEPS) == [{"region": "N", "total": 5}]


def test_command_example_passes_a_parameter_to_a_shell(harness, caplog):
    caplog.set_level("INFO")
    harness.run(*COMMAND_STEPS, params={"region": "$(id)"})
    assert caplog.messages == ["Report for $(id) on 2027-03-15"]
