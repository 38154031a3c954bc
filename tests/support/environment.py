"""Points this process at a throwaway installation, whatever the developer's environment says.

pyproject.toml loads it as a plugin, because pytest-django may read the settings before any conftest.py.
"""

import atexit
import os
import secrets

from tests.support.programs import use_shared_servers
from tests.support.services import create_temporary_directory, remove_directory

KEPT = ("PIPEBEAT_PROGRAMS", "PIPEBEAT_CONDA_CHANNEL", "PIPEBEAT_TEST_")

for name in list(os.environ):
    if name == "DJANGO_SETTINGS_MODULE" or (name.startswith("PIPEBEAT_") and not name.startswith(KEPT)):
        del os.environ[name]

HOME = create_temporary_directory()
os.environ.update(PIPEBEAT_HOME=str(HOME), PIPEBEAT_SECRET_KEY=secrets.token_urlsafe(48))
use_shared_servers()


@atexit.register
def remove_home(owner=os.getpid()):  # noqa: B008 (a forked child must not remove it)
    if os.getpid() == owner:
        remove_directory(HOME)
