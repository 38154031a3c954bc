from playwright.sync_api import expect

from tests.browser.editor_actions import ORDERS, add_step, press, preview
from tests.support.polling import wait_until

STILL_GOING = """
SELECT count(*) FROM pipelines_pipeline p JOIN pipelines_project j ON j.id = p.project_id AND j.name = 'journey'
WHERE EXISTS (SELECT FROM schedules_schedule WHERE pipeline_id = p.id AND enabled)
   OR EXISTS (SELECT FROM executions_run WHERE pipeline_id = p.id AND finished_at IS NULL)"""


def csv_file(text):
    return {"name": "orders.csv", "mimeType": "text/csv", "buffer": text.encode()}


def test_a_user_builds_schedules_breaks_and_fixes_a_pipeline(site, sign_in, new_user, assert_accessible):
    page = sign_in(new_user())
    page.get_by_role("link", name="Projects", exact=True).first.click()
    page.get_by_role("link", name="+ New Project").click()
    page.get_by_role("dialog").get_by_label("Name").fill("journey")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("journey")
    project_url = page.url

    page.get_by_role("link", name="+ New Pipeline").click()
    page.get_by_label("Name", exact=True).fill("clean-orders")
    press(page, "Next")
    page.get_by_label("Upload a file").set_input_files(csv_file(ORDERS))
    press(page, "Next")
    expect(preview(page)).to_contain_text("4 rows after this step")
    add_step(page, "Remove duplicates")
    add_step(page, "Sort")
    page.keyboard.type("amount desc")
    expect(preview(page).get_by_role("row").nth(1)).to_contain_text("Bern")
    add_step(page, "Write a file")
    page.keyboard.type("clean.csv")
    press(page, "Next")
    expect(page.get_by_label("Fixed interval")).to_be_hidden()
    page.get_by_label("Enable a schedule for this pipeline").check()
    page.get_by_label("Show cron syntax").check()
    page.get_by_label("Cron expression").fill("every so often")
    press(page, "Save and publish")
    expect(page.get_by_label("Cron expression")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Cron expression").fill("0/3 * * * * ?")
    press(page, "Back")
    press(page, "Next")
    expect(page.locator(".outlook")).to_contain_text("3 seconds")
    assert_accessible(page)
    press(page, "Save and publish")
    expect(page.get_by_text("clean-orders is published.")).to_be_visible()
    pipeline_url, output = page.url, site.get_project_directory("journey") / "clean.csv"
    expect(page.locator("main .badge", has_text="Succeeded").first).to_be_visible()
    assert [line.split(",")[0] for line in output.read_text().splitlines()] == ["order_id", "3", "1", "2"]
    page.get_by_role("switch").click()
    wait_until(lambda: not site.query_value(STILL_GOING))

    # The next delivery calls a column something else.
    page.goto(project_url)
    page.get_by_role("link", name="Files", exact=True).click()
    page.get_by_label("Files, up to").set_input_files(csv_file(ORDERS.replace("amount", "total")))
    page.get_by_label("Replace files of the same name").check()
    page.get_by_role("button", name="Upload").click()
    expect(page.locator(".notice.good")).to_be_visible()
    page.goto(pipeline_url)
    page.get_by_role("button", name="Run now").first.click()
    expect(page.locator("#run-status")).to_have_text("Failed")
    expect(page.locator(".notice.bad:visible").first).to_contain_text("There is no column 'amount'")
    assert output.read_text().startswith("order_id,city,amount")

    page.get_by_role("link", name="Edit the pipeline").click()
    expect(page.locator("#pane-title")).to_have_text("Step 3: Sort")
    expect(preview(page)).to_contain_text("The columns are: order_id, city, total")
    page.get_by_role("combobox", name="By", exact=True).fill("total desc")
    expect(preview(page)).to_contain_text("3 rows after this step")
    press(page, "Save and publish")
    expect(page.get_by_text("Version 2 is published.")).to_be_visible()
    page.get_by_role("button", name="Run now").first.click()
    expect(page.locator("#run-status")).to_have_text("Succeeded")
    assert output.read_text().startswith("order_id,city,total")
