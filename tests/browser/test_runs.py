"""A run's page, while a real worker runs it."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.factories import make_python_step

READ = {"type": "read_file", "path": "orders.csv"}


def start(site, page, project, steps, **options):
    site.apply_definition({"project": project, "pipelines": [{"name": "job", "steps": steps, **options}]})
    (site.get_project_directory(project) / "orders.csv").write_text("item,amount\ntea,3\njam,2\ntea,3\n")
    page.goto(f"/pipelines/?q={project}")
    page.get_by_role("button", name="Run now").click()


def test_the_page_follows_a_run_and_keeps_what_was_opened(site, page):
    steps = [
        READ,
        make_python_step("wait_until_released"),
        {"type": "remove_duplicates"},
        {"type": "write_file", "path": "out.csv"},
    ]
    start(site, page, "live-run", steps, params={"limit": {"type": "integer"}})
    page.get_by_label("limit").fill("7")
    page.get_by_role("dialog").get_by_role("button", name="Run now").click()
    expect(page.locator(".step").nth(1)).to_contain_text("Running")
    page.get_by_text("Read a file").click()
    (site.get_project_directory("live-run") / "release").touch()

    expect(page.locator("#run-status")).to_have_text("Succeeded")
    expect(page.get_by_role("cell", name="jam").first).to_be_visible()
    expect(page.locator(".step").nth(2)).to_contain_text("3 rows in, 2 rows out")
    expect(page.get_by_role("button", name="Run again")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="out.csv").click()
    assert Path(download.value.path()).read_text().split() == ["item,amount", "tea,3", "jam,2"]


def test_a_failed_run_shows_its_cause_and_can_be_resumed(site, page):
    start(site, page, "failed-run", [make_python_step("fail_until_released")])
    expect(page.locator(".step pre").first).to_contain_text("The other side is not there")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.get_by_text("raise ConnectionError").first).to_be_visible()
    (site.get_project_directory("failed-run") / "release").touch()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#run-status")).to_have_text("Succeeded")
    expect(page.get_by_text("Attempt 2 of 2")).to_be_visible()


def test_a_running_run_is_cancelled_and_run_again(site, page):
    start(site, page, "cancelled-run", [make_python_step("wait_until_released")])
    expect(page.locator("#run-status")).to_have_text("Running")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#run-status")).to_have_text("Cancelled")
    cancelled = page.url
    (site.get_project_directory("cancelled-run") / "release").touch()
    page.get_by_role("button", name="Run again").click()
    expect(page.locator("#run-status")).to_have_text("Succeeded")
    assert page.url != cancelled
