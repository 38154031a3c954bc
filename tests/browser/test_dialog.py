"""The Schedule Pipeline dialog. Browsers are in Europe/Berlin unless a test says otherwise."""

import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

NAMES = ("customers", "orders", "rates", "report")
SETTING_UP = """
from django.contrib.auth.models import User
from pipelines.definition import PipelineDefinition
from pipelines.services.versions import save_pipeline
from pipelines.services.projects import create_project
from pipelines.access import Actor

system, password = Actor.system(), User.objects.get(username="admin").password
params = {"limit": {"type": "integer", "optional": True}, "region": {"choices": ["<b>eu</b>", "us"], "default": "us"}}
for user, project, names in (("planner", "planning", %r), ("other", "unshared", ["reserves"])):
    owner = User.objects.create(username=user, password=password, is_staff=True)
    project = create_project(system, project, owner=owner)
    for name in names:
        definition = PipelineDefinition(name=name, params=params if name == "report" else {})
        save_pipeline(system, project, definition, publish=False)
"""
SCHEDULES = """SELECT r.* FROM schedules_schedule r JOIN pipelines_pipeline p ON p.id = r.pipeline_id
           JOIN pipelines_project j ON j.id = p.project_id WHERE j.name = 'planning' ORDER BY r.id DESC"""


@pytest.fixture(scope="module", autouse=True)
def _pipelines(site):
    """A parallel worker may leave this module and come back to it, while the site stays."""
    if not site.execute_sql("SELECT id FROM auth_user WHERE username = 'planner'"):
        site.run_python(SETTING_UP % (NAMES,))


class Dialog:
    def __init__(self, page, site):
        self.page, self.site, self.box = page, site, page.get_by_role("dialog", name="Schedule Pipeline")
        self.preview = page.locator(".outlook")
        self.summary, self.times = page.locator(".outlook-summary"), page.locator(".outlook time")

    def __getitem__(self, label):
        return self.page.locator(".schedule").get_by_label(label, exact=True)

    def open(self, pipeline=None):
        self.page.goto("/schedules/")
        self.page.get_by_role("link", name="+ Add Schedule").first.click()
        if pipeline:
            self["Pipeline"].fill(pipeline)
            self.page.get_by_role("option", name=pipeline).click()
        return self

    def press(self, name, role="button"):
        self.page.locator("form:has(.schedule)").get_by_role(role, name=name, exact=True).click()

    def save(self, button="Create Schedule"):
        """Returns the newest schedule."""
        with self.page.expect_navigation():
            self.press(button)
        expect(self.page.get_by_role("status")).to_contain_text("is saved")
        return self.site.execute_sql(SCHEDULES)[0]

    def reopen(self, schedule):
        self.page.goto(f"/schedules/{schedule['id']}/")
        self.page.get_by_role("link", name="Edit", exact=True).click()


@pytest.fixture
def dialog(sign_in, site):
    return Dialog(sign_in("planner"), site)


def test_the_pipeline_is_mandatory_and_searched_among_one_s_own(dialog, site, assert_accessible):
    page, count = dialog.open().page, len(site.execute_sql(SCHEDULES))
    expect(page.get_by_text("Pipeline must be filled.")).to_be_visible()
    dialog.press("Create Schedule")
    expect(page.get_by_role("alert")).to_have_text("Pipeline must be filled.")
    expect(dialog["Pipeline"]).to_be_focused()
    dialog["Pipeline"].click()
    options = page.get_by_role("listbox").get_by_role("option")
    expect(options).to_have_text([f"{name} planning" for name in NAMES])
    assert_accessible(page)
    page.keyboard.type("re")
    expect(options).to_have_text(["report planning"])
    options.click()
    expect(page.get_by_text("Pipeline must be filled.")).to_be_hidden()
    with page.expect_navigation():
        page.get_by_role("button", name="Create Schedule").dblclick(delay=60)
    assert len(site.execute_sql(SCHEDULES)) == count + 1


def test_the_builder_shows_only_what_it_needs_and_comes_back_as_it_was(dialog):
    dialog.open("orders")["Show cron syntax"].check()
    cron, hint = dialog["Cron expression"], dialog.page.get_by_text("avoids months without day 29")
    controls = dialog.page.locator(".builder :is(select, [type=time], [role=group]):visible")
    for preset, expression, count in [
        ("Every 15 minutes", "*/15 * * * *", 1),
        ("Hourly", "0 * * * *", 2),
        ("Weekly", "0 9 * * 1", 3),
    ]:
        dialog.press(preset)
        expect(cron).to_have_value(expression)
        expect(controls).to_have_count(count)
    dialog["Friday"].check()
    expect(dialog.summary).to_have_text("Every Monday and Friday at 09:00")
    expect(dialog.times).to_have_text([re.compile("(Mon|Fri) .* 09:00")] * 5)
    expect(hint).to_be_hidden()
    dialog["Every"].select_option("Year")
    expect(hint).to_be_visible()
    expect(dialog["Day of the month"].locator("option")).to_have_text([*map(str, range(1, 29)), "last day"])
    choices = {"Every": "year", "Month": "2", "Day of the month": "last"}
    for label, value in choices.items():
        dialog[label].select_option(value)
    dialog["Time of day"].fill("07:59")
    schedule = dialog.save()
    assert schedule["cron"] == "59 7 L 2 *"

    dialog.reopen(schedule)
    for label, value in (choices | {"Time of day": "07:59"}).items():
        expect(dialog[label]).to_have_value(value)
    expect(cron).to_be_hidden()
    dialog.press("Monthly")
    dialog["Kind of day"].select_option("working day")
    dialog["Which working day"].select_option("3rd")
    schedule = dialog.save("Save")
    assert (schedule["cron"], schedule["working_day"], schedule["at"]) == ("", 3, "07:59")


def test_cron_edited_by_hand_is_left_alone_and_reopens_in_manual_mode(dialog):
    dialog.open("orders")["Show cron syntax"].check()
    cron = dialog["Cron expression"]
    cron.fill("61 9 * * *")
    expect(dialog.preview.locator(".notice")).to_contain_text("61")
    expect(dialog.times).to_have_count(0)
    cron.fill("CRON_TZ=Asia/Tokyo 0 9 * * *")
    expect(dialog["Time zone"]).to_have_value("Asia/Tokyo")
    cron.fill("0 0 9,17 * * ?")
    dialog["Every"].select_option("Hour")
    expect(dialog.summary).to_contain_text("17:00")
    expect(cron).to_have_value("0 0 9,17 * * ?")
    schedule = dialog.save()
    assert schedule["cron"] == "0 0 9,17 * * ?"

    dialog.reopen(schedule)
    expect(dialog.page.get_by_text("Manual mode")).to_be_visible()
    expect(cron).to_have_value("0 0 9,17 * * ?")
    dialog.press("Use the controls again")
    expect(cron).to_have_value("0 9 * * *")


def test_a_fixed_interval_in_a_chosen_zone_or_just_once(sign_in, site):
    dialog = Dialog(sign_in("planner", timezone_id="Asia/Tokyo"), site).open("rates")
    expect(dialog["Time zone"]).to_have_value("Asia/Tokyo")
    expect(dialog["Time zone"]).to_have_accessible_description("UTC+09:00")
    dialog["Time zone"].fill("kathm")
    dialog.page.get_by_role("option", name="Asia/Kathmandu UTC+05:45").click()
    dialog["Fixed interval"].check()
    dialog["First run"].fill("2090-04-03T14:54:48")
    dialog["Custom"].check()
    dialog["Number of units"].fill("90")
    expect(dialog.times.nth(1)).to_contain_text("3 Apr 2090 16:24:48")
    expect(dialog["Tolerance"]).to_be_hidden()
    dialog["Strictly Timed"].check()
    dialog["Tolerance"].fill("0")
    dialog["Just once"].check()
    expect(dialog["Daily"]).to_be_disabled()
    expect(dialog["Number of units"]).to_be_disabled()
    dialog.press("Create Schedule")
    expect(dialog["Tolerance"]).to_have_attribute("aria-invalid", "true")
    expect(dialog["Number of units"]).to_have_value("90")
    dialog["Tolerance"].fill("10")
    expect(dialog.times).to_have_count(1)
    schedule = dialog.save()
    assert schedule["once"] == datetime(2090, 4, 3, 9, 9, 48, tzinfo=UTC)
    assert (schedule["timezone"], schedule["tolerance"].seconds, schedule["every"]) == ("Asia/Kathmandu", 600, "")


def test_upstreams_move_between_two_columns(dialog, assert_accessible):
    dialog.open("report")["After selected pipelines finish"].check()
    page = dialog.page
    available, selected = (
        page.get_by_role("group", name=f"{column} Pipelines").get_by_role("button")
        for column in ("Available", "Selected")
    )
    dialog.press("Create Schedule")
    expect(page.get_by_role("alert")).to_have_text("Select at least one pipeline to run after.")
    expect(available).to_have_text(["customers", "orders", "rates"])
    assert_accessible(page)
    available.first.click()
    available.filter(has_text="orders").click()
    page.get_by_role("searchbox", name="Filter the available").fill("zz")
    expect(available).to_have_count(0)
    page.get_by_role("searchbox", name="Filter the available").fill("ra")
    page.keyboard.press("Enter")
    expect(selected).to_have_text(["customers", "orders", "rates"])
    selected.nth(1).click()
    expect(dialog.summary).to_have_text("After customers or rates succeeds")
    dialog["Any or all"].select_option("all")
    dialog["Outcome"].select_option("failed")
    dialog.reopen(dialog.save())
    expect(dialog.summary).to_have_text("After customers and rates have failed for the same day")
    expect(selected).to_have_text(["customers", "rates"])
    expect(available).to_have_text(["orders"])


def test_an_error_on_a_hidden_tab_shows_it_and_keeps_everything(dialog, assert_accessible):
    dialog.open("report").press("Notifications", "tab")
    dialog["Notify on Failure"].check()
    assert_accessible(dialog.page)
    dialog.press("Advanced", "tab")
    dialog["Description"].fill("<img src=x> & co")
    dialog["region"].select_option(label="<b>eu</b>")
    dialog["limit"].fill("7")
    dialog["Overlap with its last run"].select_option("skip")
    dialog.press("rates")
    dialog["End"].press_sequentially("0101")
    dialog.press("Core", "tab")
    dialog["Enabled"].uncheck()
    dialog.press("Create Schedule")
    expect(dialog["End"]).to_be_focused()  # half a date is not taken for none
    dialog["End"].fill("2020-01-01T00:00")
    dialog.press("Core", "tab")
    dialog.press("Create Schedule")
    expect(dialog.page.get_by_role("tabpanel", name="Advanced").get_by_role("alert")).to_contain_text("never run")
    expect(dialog["End"]).to_be_focused()
    assert_accessible(dialog.page)
    dialog["End"].fill("")
    schedule = dialog.save()
    assert (
        schedule["notify_on_failure"],
        schedule["enabled"],
        schedule["has_wait_condition"],
        schedule["overlap"],
    ) == (True, False, True, "skip")
    assert (schedule["description"], schedule["params"]) == ("<img src=x> & co", {"limit": 7, "region": "<b>eu</b>"})


def test_the_keyboard_is_enough(dialog, site):
    page = dialog.page
    page.goto("/schedules/")
    opener, keys = page.get_by_role("link", name="+ Add Schedule").first, page.keyboard
    opener.press("Enter")
    expect(dialog["Pipeline"]).to_be_focused()
    for _ in range(20):
        keys.press("Tab")
        assert page.evaluate("document.activeElement === document.body || !!document.activeElement.closest('dialog')")
    page.get_by_role("tab", name="Core").press("ArrowLeft")
    expect(page.get_by_role("tabpanel", name="Advanced")).to_be_visible()
    keys.press("Home")
    dialog["Pipeline"].press("ArrowDown")
    expect(page.get_by_role("listbox")).to_be_visible()
    keys.press("Escape")
    expect(page.get_by_role("listbox")).to_be_hidden()
    expect(dialog.box).to_be_visible()
    keys.press("Escape")
    expect(dialog.box).to_be_hidden()
    expect(opener).to_be_focused()

    keys.press("Enter")
    dialog["Pipeline"].press("ArrowDown")
    expect(page.get_by_role("listbox")).to_be_visible()
    for key in ("ArrowDown", "Enter"):
        keys.press(key)
    expect(dialog["Pipeline"]).to_have_value("planning/orders")
    for key in ("Tab", "ArrowRight", "Tab"):
        keys.press(key)
    with page.expect_navigation():
        keys.press("Enter")
    assert site.execute_sql(SCHEDULES)[0]["every"] == "1 day"


def test_it_works_as_a_page_and_a_modal_in_the_dark_on_a_phone(sign_in, site, assert_accessible):
    page = sign_in("planner", color_scheme="dark", viewport={"width": 360, "height": 700})
    dialog = Dialog(page, site)
    page.goto("/pipelines/?q=customers")
    page.get_by_role("link", name="Edit schedule").click()
    expect(dialog["Pipeline"]).to_have_value("planning/customers")
    dialog.press("Weekly")
    expect(dialog.summary).to_have_text("Every Monday at 09:00")
    expect(dialog.summary).to_be_in_viewport()
    expect(page.locator("html")).to_have_class(re.compile("dark"))
    assert page.locator(".dialog-body").evaluate("body => body.scrollWidth <= body.clientWidth")
    assert_accessible(page)

    page.goto("/schedules/add/")
    dialog["Pipeline"].fill("planning/customers")
    page.keyboard.press("Tab")
    dialog.press("Hourly")
    expect(dialog.summary).to_contain_text(re.compile("hour", re.IGNORECASE))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert dialog.save()["cron"] == "0 * * * *"
