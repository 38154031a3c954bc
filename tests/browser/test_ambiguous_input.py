from playwright.sync_api import expect

from pipelines.step_ids import parse_steps
from tests.browser.editor_actions import click_button, get_preview

CITIES = ["Oslo"] * 60 + ["Тверь, Московское шоссе"] + ["Rome"] * 9
ORDERS_CSV = "id;city;ordered\n" + "".join(f"{index};{city};01/02/2027\n" for index, city in enumerate(CITIES, 1))


def test_the_wizard_settles_an_encoding_and_a_date_order_with_one_click_each(site, page, assert_accessible):
    site.apply_definition({"project": "ambiguous", "pipelines": []})
    project_id = site.query_value("SELECT id FROM pipelines_project WHERE name = 'ambiguous'")
    page.goto(f"/pipelines/new/?project={project_id}")
    page.get_by_label("Name", exact=True).fill("russian-orders")
    click_button(page, "Next")
    upload = {"name": "orders.csv", "mimeType": "text/csv", "buffer": ORDERS_CSV.encode("cp1251")}
    page.get_by_label("Upload a file").set_input_files(upload)
    click_button(page, "Next")

    candidates = get_preview(page).locator(".candidate")
    cyrillic = candidates.filter(has=page.get_by_role("heading", name="1251"))
    expect(cyrillic.get_by_role("cell", name=CITIES[60])).to_be_visible()
    assert_accessible(page)
    click_button(page, cyrillic.get_by_role("button").get_attribute("aria-label"))

    expect(candidates.get_by_role("heading")).to_have_text(["Date order: day_first", "Date order: month_first"])
    expect(candidates.locator("tbody tr:first-child mark")).to_have_text(["2027-02-01", "2027-01-02"])
    expect(candidates.first).to_be_in_viewport()
    click_button(page, "Choose Date order: day_first")
    expect(get_preview(page)).to_contain_text("70 rows after this step")

    click_button(page, "Next")
    click_button(page, "Save and publish")
    expect(page.get_by_text("russian-orders is published.")).to_be_visible()
    definition = site.query_value("SELECT definition FROM pipelines_pipelineversion ORDER BY id DESC LIMIT 1")
    [(_, options)] = parse_steps(definition)
    assert (options["date_order"], "Тверь".encode(options["encoding"])) == ("day_first", "Тверь".encode("cp1251"))
