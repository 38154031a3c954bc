import json
import os
import stat
import zipfile

import pytest

from tests.system.installation import Installation
from tests.system.servers import SECRET_KEY
from tests.system.up import get_home_environment

MANIFEST_NAME = "pipebeat-backup.json"
SALES = """
    project: sales
    pipelines:
      - name: copy
        description: "Tabs\\t, lines\\n, backslashes \\\\. and ünicode"
        steps:
          - {type: read_file, path: in/orders.csv}
          - {type: write_file, path: out.csv}
        schedules:
          - {cron: "0 6 29 2 *", timezone: Europe/Berlin}
"""
SAVE_CONNECTION = """
    from pipelines.access import Actor
    from pipelines.services.connections import save_connection
    save_connection(Actor.system(), "chat", "apprise", {"url": "json://user:hunter2@127.0.0.1/"})
"""
READ_CONNECTION = """
    from pipelines.services.connections import decrypt_connection
    from pipelines.models import StoredConnection
    print(decrypt_connection(StoredConnection.objects.get()).url.get_secret_value())
"""
TABLES_SQL = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'django_migrations'"


def dump_tables(installation):
    names = [row["tablename"] for row in installation.execute_sql(TABLES_SQL)]
    return {
        name: installation.query_value(f'SELECT array_agg(t::text ORDER BY t::text) FROM "{name}" t') for name in names
    }


def run_restore(installation, *arguments, **options):
    installation.close_connection()
    return installation.run_cli("restore", *arguments, **options)


@pytest.fixture(scope="module")
def original():
    """An installation with a project, a run and a connection, and its `backup`."""
    with Installation() as installation:
        installation.apply_definition(SALES)
        installation.run_python(SAVE_CONNECTION)
        files = installation.get_project_directory("sales")
        (files / "in").mkdir()
        (files / "empty").mkdir()
        (files / "in" / "orders.csv").write_text("id\n1\n")
        os.utime(files / "in" / "orders.csv", ns=(0, 1_700_000_000_123_456_000))
        (files / "link").symlink_to(installation.directory)
        worker = installation.start_worker()
        installation.run_cli("run", "sales/copy", "--wait")
        worker.stop()
        installation.backup = installation.directory / "saved.zip"
        installation.backup_result = installation.run_cli("backup", installation.backup)
        yield installation


@pytest.fixture
def populated(installation):
    installation.apply_definition("{project: mine, pipelines: [{name: a, steps: [{type: read_file, path: a.csv}]}]}")
    (installation.get_project_directory("mine") / "a.csv").write_text("user data")
    return installation


def rewrite_backup(original, target, change):
    """Write a valid ZIP copy of the backup to `target`, after applying `change(manifest, members)`."""
    with zipfile.ZipFile(original.backup) as source, zipfile.ZipFile(target, "w") as copy:
        members = {name: source.read(name) for name in source.namelist()}
        manifest = json.loads(members.pop(MANIFEST_NAME))
        change(manifest, members)
        for name, content in {**members, MANIFEST_NAME: json.dumps(manifest)}.items():
            copy.writestr(name, content)
    return target


def test_a_backup_contains_every_table_and_no_secret_and_is_private(original):
    with zipfile.ZipFile(original.backup) as archive:
        names = archive.namelist()
        archive_bytes = b"".join(map(archive.read, names))
    assert {name.removeprefix("tables/") for name in names if name.startswith("tables/")} == set(dump_tables(original))
    assert SECRET_KEY.encode() not in archive_bytes
    assert b"hunter2" not in archive_bytes
    assert stat.S_IMODE(original.backup.stat().st_mode) == 0o600
    assert "Store a copy of PIPEBEAT_SECRET_KEY" in original.backup_result.stdout
    assert f"Skipped {original.get_project_directory('sales') / 'link'}" in original.backup_result.stderr


def test_a_backup_rejects_an_existing_file_and_a_project_directory(original):
    assert "already exists" in original.run_cli("backup", original.backup, check=False).stderr
    assert (
        "among the project files"
        in original.run_cli("backup", original.get_project_directory("sales"), check=False).stderr
    )
    assert "No such file" in original.run_cli("backup", original.directory / "no" / "b.zip", check=False).stderr
    missing_home_env = get_home_environment(original.directory / "mistyped")
    assert (
        "There is no installation"
        in original.run_cli("backup", original.directory, env=missing_home_env, check=False).stderr
    )


def test_a_restore_onto_other_servers_copies_all_data_and_pauses_scheduling(original, new_installation):
    target = new_installation(tcp=True)
    run_restore(target, original.backup)

    before, after = dump_tables(original), dump_tables(target)
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {"pipelines_installation", "pipelines_auditentry"}
    assert target.query_value("SELECT maintenance FROM pipelines_installation") is True
    orders = target.get_project_directory("sales") / "in" / "orders.csv"
    assert (orders.read_text(), orders.stat().st_mtime_ns) == ("id\n1\n", 1_700_000_000_123_456_000)
    assert (target.get_project_directory("sales") / "empty").is_dir()
    assert "hunter2" in target.run_python(READ_CONNECTION)

    target.apply_definition(SALES.replace("sales", "more"))
    target.run_cli("run", "more/copy")
    assert [run["pipeline"] for run in target.list_runs()] == ["more/copy", "sales/copy"]


def test_a_restored_queued_run_is_held_until_scheduling_is_resumed(populated):
    populated.run_cli("run", "mine/a")
    populated.run_cli("backup", backup_path := populated.directory / "queued.zip")
    run_restore(populated, backup_path, "--replace")
    (populated.get_project_directory("mine") / "a.csv").write_text("id\n1\n")
    worker = populated.start_worker()
    populated.run_cli("run", "mine/a", "--wait")
    manual_run, restored_run = populated.list_runs()
    assert (manual_run["status"], restored_run["reason_code"]) == ("succeeded", "held_after_restore")
    populated.run_cli("maintenance", "off")
    worker.wait_until(lambda: populated.query_value("SELECT bool_and(status = 'succeeded') FROM executions_run"))


def test_a_restore_into_a_new_home_requires_the_key_and_stores_it(original):
    home, key_file = original.directory / "new-home", original.directory / "key"
    env = get_home_environment(home)
    assert "--key-file" in original.run_cli("restore", original.backup, env=env, check=False).stderr
    key_file.write_text(f"{SECRET_KEY}\r\n")
    original.run_cli("restore", original.backup, "--key-file", key_file, env=env)
    assert (home / "secret-key").read_text().strip() == SECRET_KEY
    assert "password" not in original.run_cli("migrate", env=env).stdout
    assert str(home / "secret-key") in original.run_cli("backup", original.directory / "again.zip", env=env).stdout


def test_a_restore_with_a_new_key_loses_only_connection_passwords(original, installation):
    env = {"PIPEBEAT_SECRET_KEY": "another"}
    run_restore(installation, original.backup, "--new-key", env=env)
    installation.env |= env
    hash_key_query = "SELECT key FROM pipelines_projecthashkey"
    assert installation.query_value(hash_key_query) == original.query_value(hash_key_query)
    assert [run["status"] for run in installation.list_runs("sales/copy")] == ["succeeded"]
    installation.run_python(SAVE_CONNECTION)
    assert "hunter2" in installation.run_python(READ_CONNECTION)


def test_replacing_data_requires_the_flag_and_is_reversible(original, populated):
    populated.execute_sql("SELECT 1")
    assert "Stop all" in populated.run_cli("restore", original.backup, "--replace", check=False).stderr
    assert "--replace" in run_restore(populated, original.backup, check=False).stderr

    (populated.home / "saved" / "1").write_text("the input of a run whose number the backup uses too")
    run_restore(populated, original.backup, "--replace")
    assert not (populated.home / "saved" / "1").exists()
    assert populated.execute_sql("SELECT name FROM pipelines_project") == [{"name": "sales"}]
    assert [path.name for path in (populated.home / "files").iterdir()] == ["sales"]

    (previous_backup,) = (populated.home / "backups").iterdir()
    run_restore(populated, previous_backup, "--replace")
    assert populated.execute_sql("SELECT name FROM pipelines_project") == [{"name": "mine"}]
    assert (populated.get_project_directory("mine") / "a.csv").read_text() == "user data"
    assert (populated.home / "saved" / "1").exists()


def test_a_corrupt_or_foreign_archive_is_rejected_without_data_loss(original, populated, tmp_path):
    backup_bytes = original.backup.read_bytes()
    with zipfile.ZipFile(original.backup) as archive:
        offset = archive.getinfo("tables/auth_permission").header_offset + 200
    (tmp_path / "cut").write_bytes(backup_bytes[: len(backup_bytes) // 2])
    (tmp_path / "flipped").write_bytes(
        backup_bytes[:offset] + bytes([backup_bytes[offset] ^ 1]) + backup_bytes[offset + 1 :]
    )
    (tmp_path / "empty").touch()
    with zipfile.ZipFile(tmp_path / "foreign", "w") as foreign:
        foreign.writestr("holiday.jpg", "")

    def add_path_traversal(manifest, members):
        manifest["home"]["files"]["files"].append({"path": "../../../escaped", "mode": 0o644, "modified_ns": 0})
        members["files/../../../escaped"] = "x"

    changes = {
        "relative path": add_path_traversal,
        "this release can read": lambda manifest, members: manifest.update(format=2),
        "A newer release": lambda manifest, members: manifest["database"]["migrations"].append(["pipelines", "9999"]),
        "no item named": lambda manifest, members: members.pop("files/sales/out.csv"),
        "do not match its schema": lambda manifest, members: members.update({"tables/pipelines_project": b""}),
    }
    cases = [(tmp_path / name, "is corrupt") for name in ("cut", "flipped", "empty")]
    cases += [(tmp_path / "foreign", "is not a Pipebeat backup")]
    cases += [
        (rewrite_backup(original, tmp_path / f"{n}.zip", changes[expected_error]), expected_error)
        for n, expected_error in enumerate(changes)
    ]
    before = dump_tables(populated)
    for path, expected_error in cases:
        result = run_restore(populated, path, "--replace", check=False)
        assert result.returncode != 0
        assert expected_error in result.stderr
        assert "Traceback" not in result.stderr
    result = run_restore(populated, original.backup, "--replace", env={"PIPEBEAT_SECRET_KEY": "another"}, check=False)
    assert "different secret key" in result.stderr

    assert dump_tables(populated) == before
    assert [path.name for path in (populated.home / "files").rglob("*")] == ["mine", "a.csv"]
