"""Writes `data/*.snapshot` from a release's source tree. Run it after a release, to cover what that release added.

    python -m tests.system.public_surface.generate_snapshots SOURCE_DIRECTORY

The diff must only add to the snapshots.
"""

import importlib
import sys
from pathlib import Path

from tests.system.public_surface.deployment import create_deployment
from tests.system.public_surface.scenario import start_scenario
from tests.system.public_surface.snapshots import DESCRIBERS, write_snapshot


def generate_snapshots(source_directory):
    # Commit 5da3f2c has its command line in `scheduler_project`.
    package = "pipebeat" if (source_directory / "pipebeat").is_dir() else "scheduler_project"
    with create_deployment(source_directory=source_directory, package=package) as deployment:
        start_scenario(deployment)
        for name, describe in DESCRIBERS.items():
            write_snapshot(name, describe(deployment))


if __name__ == "__main__":
    importlib.import_module("tests.support.environment")  # sets PIPEBEAT_PROGRAMS
    generate_snapshots(Path(sys.argv[1]).resolve())
