"""A throwaway PostgreSQL and Redis, started the way `pipebeat up` starts them."""

import shutil
import tempfile
import uuid
from pathlib import Path

import psycopg

from pipebeat import config
from pipebeat.local.home import prepare_home
from pipebeat.local.servers import Postgres, Redis


def create_temporary_directory():
    """Unlike pytest's tmp_path, this is short and the servers' account can reach it."""
    folder = Path(tempfile.mkdtemp(prefix="pipebeat-test-", dir="/tmp")).resolve()
    folder.chmod(0o711)
    return folder


def remove_directory(folder):
    shutil.rmtree(folder, ignore_errors=True)


class Services:
    def __init__(self, home):
        prepare_home(home)
        self.home = home
        self.postgres = Postgres(home, durable=False)
        self.redis = Redis(home)
        self.database_url = self.postgres.url
        self.redis_url = self.redis.url

    def __enter__(self):
        for server in (self.postgres, self.redis):
            server.start()
            server.wait_until_ready()
        return self

    def __exit__(self, *exception):
        self.redis.stop()
        self.postgres.stop()

    def create_database(self, template="template0"):
        """The URL of a new database, empty unless the name of one to copy is given."""
        return self.postgres.create_database(f"test_{uuid.uuid4().hex}", template)

    def drop_database(self, url):
        with psycopg.connect(config.get_private_database_url(self.home, "postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {get_database_name(url)} WITH (FORCE)")


def get_database_name(url):
    return url.rpartition("/")[2]
