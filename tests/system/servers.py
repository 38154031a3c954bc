"""Servers that start from a copy of a migrated database, on Unix sockets or on loopback."""

import atexit
import functools
import os
import secrets
import socket
import subprocess
import sys

import psycopg

from pipebeat import config
from pipebeat.local.home import prepare_home
from pipebeat.local.servers import Postgres, Redis
from tests.support.programs import use_shared_servers
from tests.support.services import create_temporary_directory, remove_directory

SECRET_KEY = secrets.token_urlsafe(48)
ADMIN_PASSWORD = secrets.token_urlsafe(12)
SERVER_PASSWORD = secrets.token_hex(12)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get_clean_environment():
    """This process's environment, without what would point a command at another installation."""
    use_shared_servers()
    kept = ("PIPEBEAT_PROGRAMS", "PIPEBEAT_CONDA_CHANNEL")
    # Without cached bytecode, every process would compile all that it imports.
    dropped = ("PIPEBEAT_", "DJANGO_SETTINGS_MODULE", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if name in kept or not name.startswith(dropped)}


def copy_migrated_database(home):
    # Unlike shutil, cp keeps the owner, which is another account when the tests run as root.
    subprocess.run(["cp", "-pR", _migrated_database(), home], check=True)


@functools.cache
def _migrated_database():
    home = create_temporary_directory()
    atexit.register(remove_directory, home)
    prepare_home(home)
    environment = get_clean_environment()
    postgres = Postgres(home, durable=False)
    postgres.start()
    try:
        postgres.wait_until_ready()
        environment |= {
            "PIPEBEAT_HOME": str(home),
            "PIPEBEAT_DATABASE_URL": postgres.url,
            "PIPEBEAT_SECRET_KEY": SECRET_KEY,
            "PIPEBEAT_ADMIN_PASSWORD": ADMIN_PASSWORD,
        }
        subprocess.run([sys.executable, "-m", "pipebeat", "migrate"], env=environment, check=True)
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"ALTER ROLE {config.DATABASE_USER} PASSWORD '{SERVER_PASSWORD}'")
            # A quarter less to copy.
            connection.execute("ALTER DATABASE template1 IS_TEMPLATE false")
            connection.execute("DROP DATABASE template1")
    finally:
        postgres.stop()
    (postgres.data_directory / "pg_hba.conf").write_text(
        "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
    )
    return postgres.data_directory


class LoopbackPostgres(Postgres):
    def __init__(self, home, durable):
        super().__init__(home, durable)
        self.port = find_free_port()

    def url_of(self, database):
        return f"postgresql://{config.DATABASE_USER}:{SERVER_PASSWORD}@127.0.0.1:{self.port}/{database}"

    def command(self):
        return [*super().command(), "--listen_addresses=127.0.0.1", f"--port={self.port}"]


class LoopbackRedis(Redis):
    def __init__(self, home):
        super().__init__(home)
        self.port = find_free_port()
        self.url = f"redis://:{SERVER_PASSWORD}@127.0.0.1:{self.port}/0"

    def command(self):
        return [*super().command(), "--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", SERVER_PASSWORD]
