"""The commands that run Pipebeat's processes, together or separately."""

import socket
from contextlib import nullcontext

import click

from pipebeat import config
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.django_setup import set_up_django
from pipebeat.local import database, home, servers
from pipebeat.local import web as web_server
from pipebeat.local.celery_processes import run_beat, run_worker
from pipelines.errors import UnavailableError

host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free port."
)
concurrency_option = click.option(
    "--concurrency", type=click.IntRange(1, 256), metavar="N", help="Maximum concurrent runs. Default: one per core."
)


@click.command("up")
@host_option
@port_option
@concurrency_option
@click.option("--example", is_flag=True, help="Add a small example project, the first time.")
def start_installation(host: str, port: int, concurrency: int | None, example: bool) -> None:
    """Run everything on this machine, until Ctrl-C."""
    from pipebeat.local.up import run_installation

    run_installation(host, port, concurrency, example)


@click.command("migrate")
def migrate_database() -> None:
    """Create or upgrade the database, and the first account."""
    home.prepare_home(config.get_home())
    home.ensure_secret_key()
    with servers.ensure_database_running(config.get_home(), "pipebeat migrate"):
        set_up_django()
        database.set_up_database()
    click.echo("The database is up to date.")


@click.command("web")
@host_option
@port_option
@click.option("--processes", type=click.IntRange(1, 1000), default=1, metavar="N", show_default=True)
@click.option(
    "--threads",
    type=click.IntRange(1, 1000),
    default=web_server.DEFAULT_THREADS,
    metavar="N",
    show_default=True,
    help="Threads per process. Each uses one database connection.",
)
def start_web(host: str, port: int, processes: int, threads: int) -> None:
    """Serve the pages and the API."""
    listener = web_server.open_listener(host, port)
    address = web_server.get_local_address(listener)
    config.export_base_url(default=f"http://{address}")
    connect_to_database()
    click.echo(f"Serving pages at http://{address}")
    web_server.serve_http(listener, processes, threads)


@click.command("beat")
def start_beat() -> None:
    """Create runs for due schedules. Any number may run concurrently."""
    connect_to_database(wait=True)
    run_beat()


@click.command("worker")
@concurrency_option
@click.option("--queues", default="default", metavar="A,B", show_default=True, help="The queues to take runs from.")
@click.option("--name", help="The worker's name on the fleet page.")
def start_worker(concurrency: int | None, queues: str, name: str | None) -> None:
    """Execute runs. On SIGTERM, finish the current ones and exit."""
    queue_names = [queue.strip() for queue in queues.split(",") if queue.strip()]
    if not queue_names:
        raise click.BadParameter("Name at least one queue.", param_hint="--queues")
    connect_to_database(wait=True)
    run_worker(concurrency, queue_names, name)


@click.command("alive")
@click.argument("kind", type=click.Choice(["beat", "worker"]))
def check_liveness(kind: str) -> None:
    """Exit with 0 if this host has a live Beat or worker. For health checks."""
    connect_to_database()
    from executions.models import Node

    if not Node.objects.filter_alive().filter(kind=kind, host=socket.gethostname()).exists():
        raise UnavailableError(f"No {kind} on {socket.gethostname()} has a recent heartbeat.")


@click.command("manage", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run_django_command(arguments: tuple[str, ...]) -> None:
    """Run a Django command, such as `changepassword admin`."""
    from django.core.management import execute_from_command_line

    has_database = servers.Postgres(config.get_home()).data_directory.exists()
    with servers.ensure_database_running(config.get_home(), "pipebeat manage") if has_database else nullcontext():
        set_up_django()
        execute_from_command_line(["pipebeat manage", *arguments])
