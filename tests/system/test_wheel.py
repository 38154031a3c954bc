"""Run by `make test-wheel`: the wheel alone, with only the dependencies that it declares, far from the checkout."""

import re
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.support.services import create_temporary_directory, remove_directory
from tests.system.installation import Process
from tests.system.launcher import ROOT
from tests.system.servers import get_clean_environment
from tests.system.up import READY_PATTERN

PACKAGES = ("scheduler_project", "pipebeat", "schedules", "executions", "pipelines")


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def wheel():
    folder = create_temporary_directory()
    uv("build", "--python", sys.executable, "--out-dir", folder)
    yield next(folder.glob("*.whl"))
    remove_directory(folder)


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    tracked = subprocess.check_output(["git", "ls-files", *PACKAGES], cwd=ROOT, text=True).splitlines()
    assert set(tracked) - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_the_installed_wheel_runs_the_example_and_serves_styled_pages(wheel):
    folder = wheel.parent
    uv("venv", "--python", sys.executable, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", "--constraint", "requirements.txt", wheel)
    env = get_clean_environment() | {"PIPEBEAT_HOME": str(folder / "home"), "PYTHONPATH": ""}
    arguments, log = ["up", "--example", "--port", "0"], folder / "up.log"
    with log.open("w") as output:
        handle = subprocess.Popen(
            [folder / "venv/bin/pipebeat", *arguments], cwd=folder, env=env, stdout=output, stderr=output
        )
    up = Process(handle, arguments, log)
    try:
        up.wait_until(lambda: "example/clean-orders" in up.log)
        assert "example/sales-report succeeded" in up.log
        with httpx.Client(base_url=READY_PATTERN.search(up.log)[1], trust_env=False) as client:
            assets = re.findall(r'"(/static/[^"]+)"', client.get("/login/").text)
            assert {client.get(asset).status_code for asset in assets} == {200}
        assert up.stop() == 0
    finally:
        up.kill()
        print(up.log)
