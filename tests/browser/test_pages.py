"""Projects, schedules and the dashboard, in a browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

DEFINITION = """
project: {project}
pipelines:
  - name: clean
    description: Sorts the orders.
    steps: [{{type: read_file, path: orders.csv}}, {{type: sort, by: [amount]}}, {{type: write_file, path: out.csv}}]
    schedules: [{{cron: "0 6 * * *", timezone: Asia/Tokyo}}]
  - name: report
    steps: [{{type: read_file, path: out.csv}}, {{type: sort, by: [missing]}}]
    schedules: [{{after: [clean]}}]
"""


@pytest.fixture
def owner(site, new_user):
    """A User who has one project, of the same name."""
    name = new_user()
    site.apply_definition(DEFINITION.format(project=name), "--owner", name)
    (site.get_project_directory(name) / "orders.csv").write_text("item,amount\ntea,3\njam,\n")
    return name


@pytest.mark.parametrize(
    "look", [{}, {"color_scheme": "dark", "viewport": {"width": 390, "height": 800}}], ids=["light", "dark-narrow"]
)
def test_pages_are_accessible_and_fit_the_screen(site, owner, sign_in, assert_accessible, look):
    site.run_cli("run", f"{owner}/clean", "--wait")
    page = sign_in(owner, **look)
    (ids,) = site.execute_sql(
        """SELECT e.id AS run, e.schedule_id AS schedule, p.id AS pipeline, p.project_id AS project
           FROM executions_run e JOIN pipelines_pipeline p ON p.id = e.pipeline_id
           JOIN pipelines_project j ON j.id = p.project_id WHERE j.name = %s AND p.name = 'report'""",
        [owner],
    )
    paths = "/ /dependencies/ /projects/ /projects/{project}/ /projects/{project}/files/ /pipelines/{pipeline}/"
    for path in f"{paths} /schedules/{{schedule}}/ /schedules/{{schedule}}/why/ /runs/{{run}}/".format(**ids).split():
        page.goto(path)
        assert_accessible(page)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def test_a_new_user_makes_a_project_by_keyboard_and_keeps_files_in_it(new_user, sign_in, assert_accessible):
    name = new_user()
    page = sign_in(name)
    page.get_by_role("link", name="+ New Project").press("Enter")
    expect(page.get_by_role("dialog").get_by_label("Name")).to_be_focused()
    page.keyboard.type("no/slashes\n")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("cannot be a name")
    assert_accessible(page)
    page.keyboard.press("Control+a")
    page.keyboard.type(f"{name}\n")
    expect(page.get_by_text("No pipelines yet")).to_be_visible()

    page.get_by_role("link", name="Files").click()
    page.get_by_label("Files, up to").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"a\n1\n"})
    page.get_by_role("button", name="Upload").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a.csv").click()
    assert Path(download.value.path()).read_bytes() == b"a\n1\n"


def test_schedules_are_switched_singly_and_together_and_deleted_after_a_question(owner, sign_in):
    page = sign_in(owner, timezone_id="Asia/Kathmandu")
    page.goto("/schedules/")
    row = page.get_by_role("row").filter(has_text="Daily at 06:00")
    expect(row.locator("time").first).to_contain_text("02:45")

    row.get_by_role("switch").press("Space")
    expect(row).to_contain_text("Disabled")
    expect(row.get_by_role("switch", checked=False)).to_be_focused()
    page.get_by_label("Tick all").check()
    page.get_by_role("button", name="Enable", exact=True).click()
    expect(page.get_by_role("switch", checked=True)).to_have_count(2)

    row.get_by_role("link", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
    page.keyboard.press("Escape")
    row.get_by_role("link", name="Delete").click()
    page.get_by_role("button", name="Delete schedule").click()
    expect(page.get_by_text("Deleted the schedule.")).to_be_visible()
    expect(page.get_by_role("switch")).to_have_count(1)


def test_the_missing_runs_are_counted_before_they_start(owner, sign_in):
    page = sign_in(owner)
    page.get_by_role("link", name="Why didn't it run?").first.click()
    page.get_by_label("Day").fill("2026-03-01")
    page.get_by_role("button", name="Ask about that time").click()
    expect(page.get_by_text("The schedule did not exist yet")).to_be_visible()
    page.get_by_role("link", name="Run the missing ones").click()
    expect(page.get_by_role("button", name="Start 1 run")).to_be_visible()
    page.get_by_label("Last day").fill("2026-03-02")
    expect(page.get_by_role("button", name="Start 1 run")).to_be_hidden()
    page.get_by_role("button", name="Count the runs").click()
    page.get_by_role("button", name="Start 2 runs").click()
    expect(page.get_by_text("2 of 2 done: 2 succeeded.")).to_be_visible()
