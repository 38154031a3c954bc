"""The administration pages, in a browser and on real processes."""

import re

from playwright.sync_api import expect

from tests.support.polling import wait_until

PASSWORD = "correct horse battery"


def press(scope, name, role="button"):
    scope.get_by_role(role, name=name, exact=True).click()


def test_a_real_worker_is_resized_drained_resumed_and_shut_down(site, page, assert_accessible):
    worker = site.start_worker(queues="steered", name="steered")
    step = {"type": "command", "argv": ["true"]}
    site.apply_definition({"project": "steered", "pipelines": [{"name": "job", "queue": "steered", "steps": [step]}]})
    page.goto("/workers/")
    row = page.get_by_role("group", name="Workers").get_by_role("row").filter(has_text="steered")
    press(row, "Resize or change queues", "link")
    page.get_by_label("Processes").fill("2")
    press(page, "Save")
    press(row, "Drain")
    expect(row).to_contain_text("Drained")
    site.run_cli("run", "steered/job")
    warning = page.get_by_text("Nobody serves the queue steered, where 1 run waits.")
    expect(warning).to_be_visible()
    assert_accessible(page)
    press(row, "Resume")
    expect(warning).to_be_hidden()
    wait_until(lambda: site.query_value("SELECT finished_at FROM executions_run WHERE queue = 'steered'"))
    expect(row).to_contain_text("0 busy, 2 free")
    press(row, "Shut down", "link")
    press(page, "Shut down")
    worker.wait()
    assert [run["status"] for run in site.list_runs("steered/job")] == ["succeeded"]


def test_a_real_failure_arrives_in_the_open_inbox(site, new_user, sign_in, assert_accessible):
    name = new_user()
    page = sign_in(name, color_scheme="dark", viewport={"width": 390, "height": 800})
    schedules = [{"after": ["first"], "notify_on_failure": True}]
    pipelines = [
        {"name": "first", "steps": [{"type": "command", "argv": ["true"]}]},
        {"name": "second", "steps": [{"type": "read_file", "path": "absent.csv"}], "schedules": schedules},
    ]
    site.apply_definition({"project": name, "pipelines": pipelines}, "--owner", name)
    page.goto("/inbox/")
    expect(page.get_by_text("No alerts")).to_be_visible()
    site.run_cli("run", f"{name}/first")
    expect(page.get_by_role("article")).to_contain_text("absent.csv")
    expect(page.locator("#count-inbox")).to_have_text("1 unread")
    assert_accessible(page)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    press(page, "Open run")
    expect(page).to_have_url(re.compile(r"/runs/\d+/"))
    expect(page.locator("#count-inbox")).to_be_empty()


def test_a_new_user_signs_in_to_a_shared_project_and_makes_a_token(site, page):
    site.apply_definition({"project": "shared", "pipelines": []})
    page.goto("/users/")
    press(page, "+ New User", "link")
    page.get_by_label("Username").fill("newcomer")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_text("newcomer can sign in now.")).to_be_visible()
    project = site.query_value("SELECT id FROM pipelines_project WHERE name = 'shared'")
    page.goto(f"/projects/{project}/sharing/")
    page.get_by_label("Person").select_option(label="newcomer")
    press(page, "Share")
    expect(page.get_by_label("Role of newcomer", exact=True)).to_be_visible()
    press(page, "Sign out")
    page.get_by_label("Username").fill("newcomer")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    press(page, "Projects", "link")
    expect(page.get_by_role("heading", name="shared")).to_be_visible()
    press(page, "API tokens", "link")
    press(page, "+ New Token", "link")
    page.get_by_label("Name").fill("Deploy job")
    press(page, "Create token")
    expect(page.locator("#secret")).to_have_value(re.compile("pipebeat_"))
    headers = {"Authorization": f"Bearer {page.locator('#secret').input_value()}"}
    assert page.request.get("/api/v1/me", headers=headers).json()["username"] == "newcomer"


def test_a_calendar_shows_its_days_off_while_it_is_made(page, assert_accessible):
    page.goto("/calendars/")
    press(page, "+ New Calendar", "link")
    page.get_by_label("Name").fill("Munich")
    page.get_by_label("Public holidays of").select_option(label="Germany")
    coming = page.get_by_role("region", name="Coming days off")
    expect(coming).to_contain_text("Christmas Day")
    expect(coming).not_to_contain_text("Epiphany")
    page.get_by_label("State or region").select_option("BY")
    expect(coming).to_contain_text("Epiphany")
    assert_accessible(page)
    press(page, "Save")
    expect(page.get_by_text("holidays of DE-BY")).to_be_visible()
