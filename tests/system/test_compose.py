"""The commands and health checks of docker-compose.yml, as plain processes."""

import subprocess
import sys

import yaml

from tests.system.launcher import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
COMPONENTS = ("web", "beat", "worker")


def test_each_component_becomes_healthy_and_stops_on_sigterm(new_installation):
    installation = new_installation(tcp=True)

    def localize_arguments(command):
        return [item.replace("8000", str(installation.port)).replace("0.0.0.0", "127.0.0.1") for item in command]

    def is_healthy(name):
        _, program, *arguments = localize_arguments(SERVICES[name]["healthcheck"]["test"])
        if program == "pipebeat":
            return installation.run_cli(*arguments, check=False).returncode == 0
        return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0

    installation.run_cli(*SERVICES["migrate"]["command"])
    assert not any(map(is_healthy, COMPONENTS))
    processes = {
        name: installation.start_command(*localize_arguments(SERVICES[name]["command"])) for name in COMPONENTS
    }
    for name, process in processes.items():
        process.wait_until(lambda name=name: is_healthy(name))
    assert [process.stop() for process in processes.values()] == [0, 0, 0]
    assert not any(map(is_healthy, COMPONENTS))
