"""Real Chromium on one running installation, which all browser tests share: give your projects names of their own."""

import itertools
import os
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.system.installation import Installation

PATIENCE_MS = 20_000
_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def chromium_path():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        stop = pytest.fail if os.environ.get("PIPEBEAT_TEST_REQUIRE_BROWSER") else pytest.skip
        stop("The browser tests did not run: there is no chromium on PATH.")
    return found


# Playwright keeps an event loop running, beside which Django refuses to query, so it ends with this package.
@pytest.fixture(scope="package")
def browser(chromium_path):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture(scope="package")
def site(chromium_path):
    """An Installation with its web server, Beat and a worker."""
    with Installation() as installation:
        installation.start_beat()
        installation.start_worker(concurrency=2)
        installation.start_web()
        yield installation


@pytest.fixture
def new_user(site):
    """Call it to make a User. Returns the name."""

    def create():
        name = f"user{next(_numbers)}"
        site.execute_sql(
            """INSERT INTO auth_user (username, password, is_superuser, is_staff, is_active, first_name, last_name,
                                      email, date_joined)
               SELECT %s, password, false, true, true, '', '', '', now() FROM auth_user WHERE username = 'admin'""",
            [name],
        )
        return name

    return create


@pytest.fixture
def sign_in(browser, site):
    """`sign_in(name, **context_options)` gives a page on which paths are relative to the site.

    A console error fails the test, unless the test removes it from `page.problems`.
    """
    pages = []

    def open_page(name="admin", **options):
        defaults = {"timezone_id": "Europe/Berlin", "viewport": {"width": 1360, "height": 900}}
        page = browser.new_context(base_url=site.url, **(defaults | options)).new_page()
        pages.append(page)
        page.set_default_timeout(PATIENCE_MS)
        page.problems = []
        page.on("console", lambda message: message.type == "error" and page.problems.append(message.text))
        page.on("pageerror", lambda error: page.problems.append(str(error)))
        page.goto("/login/")
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill(site.admin_password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Dashboard")
        return page

    yield open_page
    for page in pages:
        page.context.close()
    print(site.web.log[-4000:])
    assert [problem for page in pages for problem in page.problems] == []


@pytest.fixture
def page(sign_in):
    """Signed in as the Administrator."""
    return sign_in()


@pytest.fixture
def assert_accessible():
    """Call it with a page. It fails on any serious or critical finding of axe."""

    def check(page):
        violations = Axe().run(page).response["violations"]
        serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
        assert [
            (found["id"], node["html"], node["failureSummary"]) for found in serious for node in found["nodes"]
        ] == []

    return check
