"""The `pipebeat` command. Each subcommand's module is imported only when it is asked for, to start quickly."""

import gc
import importlib
import io
import os
import sys
from typing import TYPE_CHECKING

import click

from pipebeat.cli.failures import DatabaseUnavailableError, translate_errors
from pipebeat.garbage_collection import pause_garbage_collection

if TYPE_CHECKING:
    from pipelines.access import Actor

COMMANDS = {
    "up": "serve:up",
    "migrate": "serve:migrate",
    "web": "serve:web",
    "beat": "serve:beat",
    "worker": "serve:worker",
    "alive": "serve:alive",
    "manage": "serve:manage",
    "alerts": "alerts:alerts",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "next": "timing:show_next_times",
    "apply": "definitions:apply",
    "validate": "definitions:validate",
    "export": "definitions:export",
    "schema": "definitions:schema",
    "import-crontab": "definitions:import_crontab",
    "run": "runs:run",
    "runs": "runs:runs",
    "logs": "runs:logs",
    "cancel": "runs:cancel",
    "rerun": "runs:rerun",
    "resume": "runs:resume",
    "projects": "projects:projects",
    "pipelines": "listing:pipelines",
    "schedules": "listing:schedules",
    "show": "listing:show",
    "pause": "pipelines:pause",
    "enable": "pipelines:enable",
    "disable": "pipelines:disable",
    "versions": "pipelines:versions",
    "rollback": "pipelines:rollback",
    "watermarks": "pipelines:watermarks",
    "archive": "pipelines:archive",
    "unarchive": "pipelines:unarchive",
    "delete": "pipelines:delete",
    "connections": "resources:connections",
    "pools": "resources:pools",
    "status": "fleet:status",
    "workers": "fleet:workers",
    "maintenance": "fleet:maintenance",
    "why": "why:why",
    "backfill": "backfill:backfill",
    "calendars": "calendars:calendars",
    "preview": "preview:preview",
    "users": "accounts:users",
    "tokens": "accounts:tokens",
    "share": "accounts:share",
    "audit": "accounts:audit",
}

# The headings of `--help`, each with the modules whose commands stand under it.
SUBJECTS = {
    "Running Pipebeat": ("serve",),
    "Definition files": ("definitions",),
    "Pipelines and schedules": ("listing", "pipelines", "timing", "calendars", "preview"),
    "Runs": ("runs", "why", "backfill"),
    "Operations": ("fleet", "resources", "accounts", "alerts", "backup"),
}


def connect(*, wait: bool = False) -> "Actor":
    """Set up Django for the installation that the environment names. Commands act as an Administrator."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "scheduler_project.settings"
    with pause_garbage_collection():
        import django
        from django.apps import apps

        if not apps.ready:
            django.setup()
            gc.freeze()  # Modules never become garbage, so the collector need not go through them.
    from django.db import OperationalError, connection

    from executions.database import persistently
    from pipelines.access import Actor
    from pipelines.services.secret_key import check_secret_key

    if wait:
        persistently(check_secret_key)
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise DatabaseUnavailableError(error) from None
    check_secret_key()
    return Actor.system("cli")


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        subjects = {module: subject for subject, modules in SUBJECTS.items() for module in modules}
        width = max(map(len, COMMANDS))
        rows: dict[str, list[tuple[str, str]]] = {subject: [] for subject in SUBJECTS}
        for name, location in COMMANDS.items():
            if (command := self.get_command(ctx, name)) and not command.hidden:
                row = name.ljust(width), command.get_short_help_str(100)
                rows[subjects.get(location.partition(":")[0], "Operations")].append(row)
        for subject, commands in rows.items():
            with formatter.section(subject):
                formatter.write_dl(commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if close := get_close_matches(args[0], COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal cannot spell
        with translate_errors():
            return super().invoke(ctx)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Exit codes: 0 done, 1 failed or refused, 2 bad input, 3 not found, 4 no database, 5 gave up waiting.",
)
@click.version_option(package_name="pipebeat")
def main() -> None:
    """Run data pipelines on time, once, and say why one did not run."""
