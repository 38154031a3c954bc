"""Helpers that run `pipebeat up` in a test."""

import re

import psutil

from pipebeat.local.processes import has_exited
from tests.support.polling import wait_until

READY_PATTERN = re.compile(r"Pipebeat is ready at (\S+)\n")
PRIVATE_SERVERS_ENV = {"PIPEBEAT_DATABASE_URL": None, "PIPEBEAT_REDIS_URL": None, "PIPEBEAT_URL": None}


def get_home_environment(home):
    """Return environment overrides that set only PIPEBEAT_HOME."""
    return {**PRIVATE_SERVERS_ENV, "PIPEBEAT_SECRET_KEY": None, "PIPEBEAT_HOME": home}


def start_up(installation, *options, env=PRIVATE_SERVERS_ENV):
    """Returns the process once it is ready, with its `url`."""
    up = installation.start_command("up", "--port", 0, "--concurrency", 1, *options, env=env)
    up.wait_until(lambda: READY_PATTERN.search(up.log))
    up.url = READY_PATTERN.search(up.log)[1]
    return up


def get_child_process(home, name):
    return psutil.Process(int((home / "run" / f"{name}.pid").read_text().split()[0]))


def wait_for_exit(processes):
    wait_until(lambda: all(map(has_exited, processes)))
