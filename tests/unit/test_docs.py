"""The links in the docs resolve, and the docs list every command and setting."""

import re
from pathlib import Path

import pytest

from pipebeat.cli.root import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PACKAGES = ("scheduler_project", "pipebeat", "schedules", "executions", "pipelines")


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page)))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_every_command_is_on_the_command_line_page():
    documented_commands = set(re.findall(r"`([a-z-]+)[ `]", read_prose(ROOT / "docs/cli.md")))
    assert set(COMMANDS) - documented_commands == set()


def test_the_settings_table_lists_exactly_the_variables_that_the_code_reads():
    code = "".join(file.read_text("utf-8") for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    table = "".join(re.findall(r"^\| `PIPEBEAT_[^|]+", read_prose(ROOT / "docs/deployment.md"), re.MULTILINE))
    assert set(re.findall(r"PIPEBEAT_\w+", table)) == set(re.findall(r'"(PIPEBEAT_\w+)"', code))
