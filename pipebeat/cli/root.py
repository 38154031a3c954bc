"""The `pipebeat` command group. Subcommand modules are imported lazily, to reduce start-up time."""

import importlib
import io
import sys

import click

from pipebeat.cli.errors import translate_errors

COMMANDS = {
    "up": "serve:start_installation",
    "migrate": "serve:migrate_database",
    "web": "serve:start_web",
    "beat": "serve:start_beat",
    "worker": "serve:start_worker",
    "alive": "serve:check_liveness",
    "manage": "serve:run_django_command",
    "alerts": "alerts:list_alerts",
    "backup": "backup:create_backup",
    "restore": "backup:restore_backup",
    "next": "timing:show_next_times",
    "apply": "definitions:apply_files",
    "validate": "definitions:validate_files",
    "export": "definitions:export_definitions",
    "schema": "definitions:print_schema",
    "import-crontab": "definitions:import_crontab",
    "run": "runs:run_pipeline",
    "runs": "runs:list_runs",
    "logs": "runs:show_logs",
    "cancel": "runs:cancel_runs",
    "rerun": "runs:repeat_run",
    "resume": "runs:resume_run_or_pipeline",
    "projects": "projects:manage_projects",
    "pipelines": "pipelines:list_pipelines",
    "schedules": "schedules:list_schedules",
    "show": "show:show_object",
    "pause": "pipelines:pause_pipeline",
    "enable": "schedules:enable_schedules",
    "disable": "schedules:disable_schedules",
    "versions": "pipelines:list_versions",
    "rollback": "pipelines:roll_back_pipeline",
    "watermarks": "pipelines:manage_watermarks",
    "archive": "pipelines:archive_pipeline",
    "unarchive": "pipelines:unarchive_pipeline",
    "delete": "pipelines:delete_object",
    "connections": "resources:manage_connections",
    "pools": "resources:manage_pools",
    "status": "fleet:show_status",
    "workers": "fleet:manage_workers",
    "maintenance": "fleet:switch_maintenance",
    "why": "why:explain_pipeline",
    "backfill": "backfill:run_backfill",
    "calendars": "calendars:manage_calendars",
    "preview": "preview:preview_pipeline",
    "users": "accounts:manage_users",
    "tokens": "accounts:manage_tokens",
    "share": "accounts:share_project",
    "audit": "accounts:show_audit_log",
}

# The sections of `--help`, each with the modules whose commands it lists.
HELP_SECTIONS = {
    "Running Pipebeat": ("serve",),
    "Definition files": ("definitions",),
    "Pipelines and schedules": ("show", "pipelines", "schedules", "timing", "calendars", "preview"),
    "Runs": ("runs", "why", "backfill"),
    "Operations": ("fleet", "resources", "accounts", "alerts", "backup"),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        section_by_module = {module: section for section, modules in HELP_SECTIONS.items() for module in modules}
        width = max(map(len, COMMANDS))
        rows: dict[str, list[tuple[str, str]]] = {section: [] for section in HELP_SECTIONS}
        for name, location in COMMANDS.items():
            if (command := self.get_command(ctx, name)) and not command.hidden:
                row = name.ljust(width), command.get_short_help_str(100)
                rows[section_by_module.get(location.partition(":")[0], "Operations")].append(row)
        for section, commands in rows.items():
            with formatter.section(section):
                formatter.write_dl(commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if suggestions := get_close_matches(args[0], COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {suggestions[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the terminal cannot encode
        with translate_errors():
            return super().invoke(ctx)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Exit codes: 0 success, 1 failed or rejected, 2 invalid input, 3 not found, 4 no database, 5 timeout.",
)
@click.version_option(package_name="pipebeat")
def main() -> None:
    """Run data pipelines on time, once, and say why one did not run."""
