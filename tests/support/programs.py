"""Programs from conda-forge, installed once for all test runs on this machine."""

import os
from pathlib import Path

from pipebeat.local.programs import install_packages

# Not under the user's home: when the tests run as root, the servers run as an account that cannot enter it.
CACHE_DIRECTORY = Path("/var/tmp").resolve() / f"pipebeat-test-programs-{os.geteuid()}"


def install_program(package, executable):
    """The path of `executable` from `package`, which may carry a version, as in "mysql-server 9.*"."""
    folder = _cache() / package.split()[0]
    install_packages(folder, [package])
    return folder / "bin" / executable


def use_shared_servers():
    """Makes every home of this process and its children use one copy of PostgreSQL and Redis."""
    os.environ.setdefault("PIPEBEAT_PROGRAMS", str(_cache() / "servers"))


def _cache():
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    if CACHE_DIRECTORY.lstat().st_uid != os.geteuid():
        raise RuntimeError(f"{CACHE_DIRECTORY} belongs to another account, so its programs cannot be trusted.")
    CACHE_DIRECTORY.chmod(0o755)
    return CACHE_DIRECTORY
