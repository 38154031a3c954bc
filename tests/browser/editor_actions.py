"""What the tests of the editor and the wizard do again and again."""

from playwright.sync_api import expect

ORDERS = "order_id,city,amount\n1,Oslo,10.50\n2,Rome,4.00\n2,Rome,4.00\n3,<b>Bern</b>,99.90\n"


def press(page, name):
    """Returns once the page has the answer."""
    with page.expect_response(lambda response: response.request.method == "POST" and "previews" not in response.url):
        page.get_by_role("button", name=name, exact=True).click()
    expect(page.locator("#harness.htmx-request, #harness.htmx-added, #harness.htmx-settling")).to_have_count(0)


def add_step(page, label):
    press(page, "Add a step")
    page.get_by_label("Search steps").fill(label)
    page.keyboard.press("Enter")
    expect(page.locator("#pane-title")).to_contain_text(label)
    expect(page.locator("#harness.htmx-added")).to_have_count(0)


def open_step(page, number):
    page.locator(".step-list button").nth(number - 1).click()
    expect(page.locator("#pane-title")).to_contain_text(f"Step {number}:")
    expect(page.locator("#harness.htmx-added")).to_have_count(0)


def preview(page):
    return page.get_by_role("region", name="Preview")
