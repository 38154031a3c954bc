import itertools

import pytest
from playwright.sync_api import expect
from psycopg.conninfo import conninfo_to_dict

from pipelines.step_ids import parse_steps
from tests.browser.editor_actions import ORDERS, add_step, open_step, press, preview

READ = {"type": "read_file", "path": "orders.csv"}
_numbers = itertools.count(1)


@pytest.fixture
def editor_of(site):
    def create(*steps, **options):
        project = f"editor{next(_numbers)}"
        site.apply_definition({"project": project, "pipelines": [{"name": project, "steps": list(steps), **options}]})
        (site.get_project_directory(project) / "orders.csv").write_text(ORDERS)
        return f"/pipelines/{site.query_value('SELECT id FROM pipelines_pipeline WHERE name = %s', [project])}/edit/"

    return create


def last_saved(site):
    definition = site.query_value("SELECT definition FROM pipelines_pipelineversion ORDER BY id DESC LIMIT 1")
    return [options for _, options in parse_steps(definition)]


def test_steps_are_added_with_real_columns_moved_removed_and_rolled_back(site, page, editor_of, assert_accessible):
    page.goto(editor_of(READ, {"type": "limit", "rows": 3}))
    expect(preview(page)).to_contain_text("4 rows after this step")
    expect(preview(page).get_by_role("cell", name="<b>Bern</b>")).to_be_visible()
    press(page, "Add a step")
    add_step(page, "Rename columns")
    expect(page.get_by_label("Columns: Column")).to_be_focused()
    expect(preview(page)).to_contain_text("3 rows going into this step")
    press(page, "Save draft")
    expect(page.get_by_role("alert")).to_contain_text("Columns must be filled.")
    page.get_by_role("button", name="city", exact=True).click()
    page.get_by_label("Columns: New name").fill("town")
    expect(preview(page).get_by_role("columnheader", name="town")).to_be_visible()
    assert_accessible(page)

    press(page, "Move step up")
    page.locator(".step-list li").nth(2).drag_to(page.locator(".step-list li").nth(1))
    expect(page.locator("#pane-title")).to_have_text("Step 2: Limit rows")
    press(page, "Remove step")
    press(page, "Undo")
    press(page, "Move step down")
    press(page, "Save and publish")
    expect(page.get_by_text("Version 2 is published.")).to_be_visible()
    assert last_saved(site) == [READ, {"type": "rename", "columns": {"city": "town"}}, {"type": "limit", "rows": 3}]

    page.goto(page.url + "versions/")
    expect(page.get_by_role("region", name="Version 2")).to_contain_text("city → town")
    page.get_by_role("link", name="Roll back to this").click()
    expect(page.get_by_role("dialog")).to_contain_text("Removed")
    page.get_by_role("button", name="Roll back", exact=True).click()
    expect(page.get_by_role("region", name="Version 3")).to_contain_text("Published")
    assert [step["type"] for step in last_saved(site)] == ["read_file", "limit"]


def test_unsaved_work_survives_leaving_and_a_conflict_on_a_dark_phone(site, sign_in, editor_of, assert_accessible):
    url = editor_of(
        READ, {"type": "filter", "where": "amount > ${params.least}"}, params={"least": {"type": "integer"}}
    )
    page = sign_in(color_scheme="dark", viewport={"width": 390, "height": 800})
    page.goto(url)
    open_step(page, 2)
    expect(preview(page)).to_contain_text("'least' needs a value")
    page.get_by_label("least", exact=True).fill("50")
    expect(preview(page)).to_contain_text("1 row after")
    page.get_by_label("Where").fill("amount < ${params.least}")
    with page.expect_event("dialog") as warning:
        page.evaluate("setTimeout(() => location.assign('/'))")
    assert warning.value.type == "beforeunload"
    warning.value.dismiss()

    other = page.context.new_page()
    other.goto(url)
    other.get_by_label("Path").fill("theirs.csv")
    press(other, "Save draft")
    other.close()
    press(page, "Save and publish")
    expect(page.get_by_role("alert")).to_contain_text("admin saved version 2")
    expect(page.get_by_role("alert")).to_contain_text("theirs.csv")
    assert_accessible(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    press(page, "Keep mine as a new draft")
    assert last_saved(site) == [READ, {"type": "filter", "where": "amount < ${params.least}"}]
    press(page, "Test run")
    expect(page.locator("main .badge").first).to_have_text("Succeeded")


def test_the_database_wizard_copies_a_snapshot_and_a_delta(site, page, editor_of, assert_accessible):
    site.execute_sql("""CREATE SCHEMA shop; CREATE SCHEMA copies; CREATE TABLE shop.unwanted (id int);
                CREATE TABLE shop.cities AS SELECT 'Oslo' AS name;
                CREATE TABLE shop.orders (id int PRIMARY KEY, note text); INSERT INTO shop.orders VALUES (1), (7)""")
    editor_of(READ)
    project = site.query_value("SELECT max(id) FROM pipelines_project")
    parts = conninfo_to_dict(site.database_url)
    options = {"host": parts["host"], "database": parts["dbname"], "username": parts["user"]}
    site.run_python(f"""
        from pipelines.access import Actor
        from pipelines.services.connections import save_connection
        save_connection(Actor.system(), "wizard-shop", "postgresql", {options}, [{project}])""")

    page.goto(f"/pipelines/new/?project={project}")
    page.get_by_label("Name", exact=True).fill("copy-shop")
    page.get_by_label("From a database").check()
    press(page, "Next")
    page.get_by_label("Copy from").select_option("wizard-shop")
    page.get_by_label("Copy into").select_option("wizard-shop")
    press(page, "Next")
    expect(page.get_by_role("alert")).to_contain_text("another schema or a prefix")
    page.get_by_label("Destination schema").fill("copies")
    press(page, "Next")
    page.get_by_label("shop", exact=True).check()
    press(page, "Next")
    page.get_by_label("cities", exact=True).check()
    page.get_by_label("orders", exact=True).check()
    page.get_by_label("Copy orders as").select_option(label="Delta")
    expect(page.get_by_label("Watermark column of orders").locator("option")).to_have_text(["Choose…", "id (integer)"])
    page.get_by_label("Watermark column of orders").select_option("id")
    assert_accessible(page)
    for button in ("Back", "Back", "Back", "Next", "Next", "Next", "Next"):
        press(page, button)
    expect(page.get_by_label("Enable a schedule for this pipeline")).not_to_be_checked()
    press(page, "Save and publish")
    expect(page.get_by_text("copy-shop is published.")).to_be_visible()

    site.run_cli(
        "run", f"{site.query_value('SELECT name FROM pipelines_project WHERE id = %s', [project])}/copy-shop", "--wait"
    )
    assert site.query_value(
        "SELECT array_agg(tablename::text ORDER BY tablename) FROM pg_tables WHERE schemaname = 'copies'"
    ) == [
        "cities",
        "orders",
    ]
    page.goto(page.url + "watermarks/")
    expect(page.get_by_role("row", name="shop.orders").locator("code")).to_have_text("7")
    page.get_by_role("link", name="Set wizard-shop").click()
    page.get_by_label("Watermark", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="shop.orders").locator("code")).to_have_text("3")
