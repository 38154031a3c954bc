"""The commands for shared resources: connections and pools."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.confirmation import confirm_deletion, yes_option
from pipebeat.cli.groups import DefaultListGroup
from pipebeat.cli.output import json_option, print_json, print_line, print_table
from pipelines.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from pipelines.connectors.base import Connection
    from pipelines.models import StoredConnection

MAX_SECRET_LENGTH = 100_000


@click.group("connections", cls=DefaultListGroup)
def manage_connections() -> None:
    """List, set, give and test connections."""


@manage_connections.command("list")
@json_option
def list_connections(as_json: bool) -> None:
    """List connections, without their secrets."""
    actor = connect_to_database()
    from pipebeat.schemas.pipelines import ConnectionOut
    from pipelines.models import StoredConnection

    connections = [
        ConnectionOut.from_model(connection, actor) for connection in StoredConnection.objects.filter_visible(actor)
    ]
    if as_json:
        print_json(connections)
    else:
        rows = [(row.name, row.kind, row.projects, row.options) for row in connections]
        print_table(["Connection", "Kind", "Projects", "Options"], rows, "There are no connections.")


@manage_connections.command("kinds")
@click.argument("kind", required=False)
def list_connection_kinds(kind: str | None) -> None:
    """List the kinds of connection, or the options of one."""
    from pipelines.connectors.registry import CONNECTION_KINDS, get_connection_class

    if kind is None:
        print_table(["Kind", "What"], [(name, get_connection_class(name).label) for name in CONNECTION_KINDS])
        return
    secret_options = _list_secret_options(model := get_connection_class(kind))
    rows = [
        (name, "yes" if info.is_required() else "", "yes" if name in secret_options else "", info.description)
        for name, info in model.model_fields.items()
    ]
    print_table(["Option", "Required", "Secret", "Meaning"], rows)


@manage_connections.command("set")
@click.argument("name")
@click.argument("options", metavar="[OPTION=VALUE]...", nargs=-1)
@click.option("--kind", help="Required for a new connection. See `pipebeat connections kinds`.")
@click.option("--secret", "prompt_options", metavar="OPTION", multiple=True, help="Prompt for it, without echo.")
@click.option("--secret-stdin", "stdin_option", metavar="OPTION", help="Read this secret from standard input.")
@click.option("--secret-env", "variables", metavar="OPTION=VARIABLE", multiple=True, help="Read it from a variable.")
@click.option("--project", "projects", multiple=True, help="Also give it to this project. May be repeated.")
def set_connection(
    name: str,
    options: tuple[str, ...],
    kind: str | None,
    prompt_options: tuple[str, ...],
    stdin_option: str | None,
    variables: tuple[str, ...],
    projects: tuple[str, ...],
) -> None:
    """Create or change a connection. Omitted options keep their values, and OPTION= clears one.

    \b
    pipebeat connections set warehouse --kind postgresql host=db database=sales username=etl --secret password
    """
    provided_options = arguments.parse_key_values(options, "Options")
    actor = connect_to_database()
    from pipelines.connectors.registry import CONNECTION_KINDS, get_connection_class
    from pipelines.models import StoredConnection
    from pipelines.services.connections import save_connection

    connection = StoredConnection.objects.filter(name=name).first()
    if not (kind := kind or (connection.kind if connection else "")):
        raise InvalidInputError(f"A new connection needs --kind, one of: {', '.join(CONNECTION_KINDS)}.")
    secret_options = _list_secret_options(model := get_connection_class(kind))
    if exposed_options := [option for option, value in provided_options.items() if value and option in secret_options]:
        raise InvalidInputError(
            f"Shell history and process lists show arguments. Use --secret {exposed_options[0]}, or see --help."
        )
    granted_projects = [arguments.get_project(actor, project) for project in projects]
    granted_projects += list(connection.projects.all()) if connection else []
    values: dict[str, Any] = (connection.options if connection else {}) | _parse_structured_options(
        model, provided_options
    )
    for option in (option for option, value in provided_options.items() if not value):
        if option in secret_options:
            values[option] = None
        elif option in model.model_fields:
            del values[option]
    values |= _read_secrets(
        secret_options, prompt_options, stdin_option, arguments.parse_key_values(variables, "--secret-env")
    )
    try:
        save_connection(actor, name, kind, values, granted_projects)
    except InvalidInputError as error:
        option = error.field.partition("options.")[2]
        raise InvalidInputError(f"{option}: {error}" if option and option not in str(error) else str(error)) from None
    hint = "" if granted_projects else " No project has it yet: see `pipebeat connections give`."
    print_line(f"Saved the connection {name}.{hint}")


@manage_connections.command("give")
@click.argument("name")
@click.argument("projects", metavar="PROJECT...", nargs=-1, required=True)
@click.option("--take-back", is_flag=True, help="Revoke their access instead.")
def grant_connection(name: str, projects: tuple[str, ...], take_back: bool) -> None:
    """Let projects use a connection."""
    actor = connect_to_database()
    from pipelines.services.connections import save_connection

    connection, selected_projects = (
        _get_connection(name),
        {arguments.get_project(actor, project) for project in projects},
    )
    granted_projects = (
        set(connection.projects.all()) - selected_projects
        if take_back
        else set(connection.projects.all()) | selected_projects
    )
    save_connection(actor, name, connection.kind, connection.options, granted_projects)
    print_line(f"{name} is given to {', '.join(sorted(map(str, granted_projects))) or 'no project'}.")


@manage_connections.command("test")
@click.argument("name")
def check_connection(name: str) -> None:
    """Test a connection from this machine."""
    actor = connect_to_database()
    from pipelines.services.connections import try_connection

    print_line(try_connection(actor, _get_connection(name)))


@manage_connections.command("delete")
@click.argument("name")
@yes_option
def delete_connection(name: str, yes: bool) -> None:
    """Delete a connection and its secrets."""
    actor = connect_to_database()
    from pipelines.services.connections import delete_connection

    connection = _get_connection(name)
    confirm_deletion(f"the connection {name}, so that the pipelines that use it fail", yes)
    delete_connection(actor, connection)
    print_line(f"Deleted the connection {name}.")


def _get_connection(name: str) -> "StoredConnection":
    from pipelines.models import StoredConnection

    if connection := StoredConnection.objects.filter(name=name).first():
        return connection
    raise NotFoundError(f"There is no connection {name}.")


def _list_secret_options(model: type["Connection"]) -> list[str]:
    return [name for name, info in model.model_fields.items() if "SecretStr" in str(info.annotation)]


def _parse_structured_options(model: type["Connection"], provided_options: dict[str, str]) -> dict[str, Any]:
    """An option that takes a list or a mapping is written as in a definition file: headers='{Accept: text/csv}'."""
    from typing import get_origin

    from pipebeat.definitions.yaml_parser import MalformedYamlError, parse_yaml

    values: dict[str, Any] = dict(provided_options)
    for option, text in provided_options.items():
        info = model.model_fields.get(option)
        if info and get_origin(info.annotation) in (list, dict) and text.startswith(("[", "{")):
            try:
                values[option] = parse_yaml(text.encode())[0]
            except MalformedYamlError as error:
                raise InvalidInputError(f"{option}: {error}") from None
    return values


def _read_secrets(
    secret_options: list[str], prompt_options: tuple[str, ...], stdin_option: str | None, variables: dict[str, str]
) -> dict[str, str]:
    # Reject non-secret options: they are stored unencrypted, and `pipebeat connections` prints them.
    if unknown := [
        option
        for option in (*prompt_options, *filter(None, [stdin_option]), *variables)
        if option not in secret_options
    ]:
        raise InvalidInputError(
            f"{unknown[0].partition('=')[0]!r} is not a secret of this kind: {', '.join(secret_options) or 'none'}."
        )
    secrets = {option: os.environ.get(variable, "") for option, variable in variables.items()}
    if stdin_option:
        secrets[stdin_option] = sys.stdin.read(MAX_SECRET_LENGTH + 3).rstrip("\r\n")
    secrets |= {option: click.prompt(option, hide_input=True, err=True) for option in prompt_options}
    for option, value in secrets.items():
        if not 0 < len(value) <= MAX_SECRET_LENGTH:
            problem = f"longer than {MAX_SECRET_LENGTH:,} characters" if value else "empty or not set"
            raise InvalidInputError(f"The {'variable' if option in variables else 'input'} for {option} is {problem}.")
    return secrets


@click.group("pools", cls=DefaultListGroup)
def manage_pools() -> None:
    """List and resize the pools that limit concurrency."""


@manage_pools.command("list")
@json_option
def list_pools(as_json: bool) -> None:
    """List pools."""
    connect_to_database()
    from pipebeat.schemas.pipelines import PoolOut
    from pipelines.models import Pool

    pools = PoolOut.from_models(list(Pool.objects.all()))
    if as_json:
        print_json(pools)
    else:
        rows = [(row.name, row.size, row.in_use) for row in pools]
        print_table(["Pool", "Size", "In use"], rows, "There are no pools.")


@manage_pools.command("set")
@click.argument("name")
@click.argument("size", type=int)
def set_pool(name: str, size: int) -> None:
    """Create or resize a pool. Size 0 blocks all its runs."""
    actor = connect_to_database()
    from pipelines.services.pools import save_pool

    print_line(f"The pool {save_pool(actor, name, size)} has size {size}.")


@manage_pools.command("delete")
@click.argument("name")
def delete_pool(name: str) -> None:
    """Delete a pool that no pipeline uses."""
    actor = connect_to_database()
    from pipelines.models import Pool
    from pipelines.services.pools import delete_pool

    if not (pool := Pool.objects.filter(name=name).first()):
        raise NotFoundError(f"There is no pool {name}.")
    delete_pool(actor, pool)
    print_line(f"Deleted the pool {name}.")
