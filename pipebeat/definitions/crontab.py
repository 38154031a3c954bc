"""Converts a crontab to a definition file: a pipeline with one command step for each job."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from pipebeat.definitions.crontab_secrets import SecretVariables, mask_assignments
from pipebeat.definitions.schema import ScheduledPipeline
from pipebeat.definitions.yaml_writer import format_comments, to_yaml
from pipelines.errors import InvalidInputError
from pipelines.validation import check_name, validate_model
from schedules.timing.crontab import MAX_CRONTAB_LENGTH, CrontabEntry, read_crontab
from schedules.timing.zones import get_zone

# Interpreters, wrappers, options and redirections, which do not identify a job.
_GENERIC_WORD = re.compile(
    r"(ba|da|z|k)?sh|(python|php)[\d.]*|perl|ruby|node|java|exec|env|nice|ionice|nohup|flock|timeout|sudo|chronic"
    r"|cronic|manage|[-<>\d].*|.*=.*|.*\.lock"
)


@dataclass
class CrontabImport:
    text: str
    job_count: int
    notes: list[str]  # what could not be imported


def read_crontab_text(file: BinaryIO) -> str:
    """Decode `file` as UTF-8 only: guessing another encoding could corrupt a path in a command."""
    content = file.read(MAX_CRONTAB_LENGTH + 1)
    if len(content) > MAX_CRONTAB_LENGTH:
        raise InvalidInputError(f"The crontab exceeds the limit of {MAX_CRONTAB_LENGTH // 1_000_000} MB.")
    try:
        return content.replace(b"\0", b"\xff").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"Line {line} is not UTF-8 text. Save the crontab as UTF-8.") from None


def import_crontab(text: str, project: str, timezone: str, user_column: bool | None = None) -> CrontabImport:
    """`timezone` is the zone of the host that ran the crontab. CRON_TZ in `text` overrides it."""
    crontab, timezone = read_crontab(text, user_column=user_column), get_zone(timezone).key
    skipped_lines = [(item.line, f"{mask_assignments(item.text)}: {item.reason}") for item in crontab.skipped_lines]
    pipelines: dict[str, dict[str, Any]] = {}
    stem_counts: dict[str, int] = {}
    secret_variables = SecretVariables()
    for original_entry in crontab.entries:
        try:
            entry, secret_env = secret_variables.extract_secrets(original_entry)
        except InvalidInputError as error:
            skipped_lines.append((original_entry.line, str(error)))
            continue
        name = stem = _derive_pipeline_name(entry.command)
        while name in pipelines:
            stem_counts[stem] = stem_counts.get(stem, 1) + 1
            name = f"{stem}-{stem_counts[stem]}"
        try:
            validate_model(ScheduledPipeline, options := _build_pipeline_options(name, entry, secret_env, timezone))
        except InvalidInputError as error:
            skipped_lines.append((entry.line, f"{entry.command}: {error}"))
            continue
        pipelines[name] = options
    notes = [f"Not imported, line {line}: {reason}" for line, reason in sorted(skipped_lines)]
    if not pipelines:
        raise InvalidInputError("\n".join(["The crontab has no job that can be imported.", *notes[:20]]))
    if users := sorted({entry.user for entry in crontab.entries if entry.user}):
        notes.append(f"Not imported: the users ({', '.join(users)}). Every job runs as the worker's account.")
    notes += [
        f"Not imported: the value of {name} for line {line}. Set it as {worker_name} in the workers' environment."
        for worker_name, (name, line) in secret_variables.origins.items()
    ]
    document = {"project": check_name(project, "project"), "pipelines": list(pipelines.values())}
    return CrontabImport(format_comments(notes) + to_yaml(document), len(pipelines), notes)


def _build_pipeline_options(
    name: str, entry: CrontabEntry, secret_env: dict[str, str], timezone: str
) -> dict[str, Any]:
    # Cron starts a job in its home directory, and a command step starts in an empty one.
    script = entry.command if entry.command.startswith("cd /") else f"cd; {entry.command}"
    step: dict[str, Any] = {
        "type": "command",
        "argv": [entry.environment.get("SHELL", "/bin/sh"), "-c", _escape_placeholders(script)],
    }
    if environment := {key: _escape_placeholders(value) for key, value in entry.environment.items()}:
        step["env"] = environment
    if secret_env:
        step["secret_env"] = secret_env
    if entry.stdin:
        step["stdin"] = _escape_placeholders(entry.stdin)
    description = {"description": entry.comment[:2000]} if entry.comment else {}
    schedule = {"cron": entry.cron, "timezone": entry.timezone or timezone}
    return {"name": name, **description, "steps": [step], "schedules": [schedule]}


def _escape_placeholders(text: str) -> str:
    """Leave variables such as `${HOME}` for the shell to expand."""
    return text.replace("${", "$${")


def _derive_pipeline_name(command: str) -> str:
    subcommands = [subcommand.split() for subcommand in re.split(r"&&|\|\||[;|()]", command)]
    words = next((words for words in subcommands if words and words[0] not in ("cd", "test", "[", ".", "source")), [])
    stems = [PurePosixPath(word.strip("\"'")).stem for word in words if not _GENERIC_WORD.fullmatch(word)]
    program_name = next((stem for stem in stems if not _GENERIC_WORD.fullmatch(stem)), "")
    return "-".join(re.findall(r"[a-z0-9]+", program_name.lower()))[:60].rstrip("-") or "job"
