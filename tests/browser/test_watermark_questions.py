"""The editor and the watermark dialog ask before rows are skipped or repeated."""

import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from tests.browser.editor_actions import click_button


def test_an_edit_and_a_value_that_repeat_rows_need_an_answer(site, page, assert_accessible):
    path = site.directory / "questions.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE orders AS SELECT 5 AS id; CREATE TABLE refunds AS SELECT 1 AS id")
    site.run_cli("projects", "create", "questions")
    site.run_cli("connections", "set", "questions", "--kind", "sqlite", "--project", "questions", f"path={path}")
    steps = [
        {"type": "read_database", "name": "sales", "connection": "questions", "table": "orders", "watermark": "id"},
        {"type": "write_database", "connection": "questions", "table": "copy"},
    ]
    site.apply_definition({"project": "questions", "pipelines": [{"name": "questions", "steps": steps}]})
    site.run_cli("run", "questions/questions", "--wait")
    pipeline_id = site.query_value("SELECT id FROM pipelines_pipeline WHERE name = 'questions'")

    page.goto(f"/pipelines/{pipeline_id}/watermarks/")
    page.get_by_role("link", name="Set sales").click()
    page.get_by_label("Watermark", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("duplicated")
    assert_accessible(page)
    click_button(page, "Set the watermark anyway")
    expect(page.get_by_role("row", name="sales").locator("code")).to_have_text("3")

    page.goto(f"/pipelines/{pipeline_id}/edit/")
    page.locator("[name=option-table]").fill("refunds")
    click_button(page, "Save and publish")
    expect(page.get_by_role("alert")).to_contain_text("has read up to 3")
    assert_accessible(page)
    click_button(page, "Reset it, and read all rows again")
    expect(page.get_by_text("Version 2 is published.")).to_be_visible()
    assert site.run_cli("watermarks", "questions/questions", "--json").stdout.strip() == "{}"
