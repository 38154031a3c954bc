"""Parses a crontab file with cron's own syntax schedules."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pipelines.errors import InvalidInputError
from schedules.timing.cron import parse_cron
from schedules.timing.zones import get_zone

MAX_CRONTAB_LENGTH = 5_000_000
MAX_VARIABLES = 1000
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.*)")
# In cronie, a leading - disables logging of the job.
_JOB = re.compile(r"-?(@\S+|(?:\S+\s+){4}\S+)\s+(\S.*)")
_NAME = re.compile(r"[a-z_][a-z0-9_-]*")
_COLUMN_HEADING = re.compile(r"m(in(ute)?)?\s+h(our)?\s+dom\s+mon\s+dow\b.*|[\s*|]+(user-name\s+)?command.*", re.I)
_USER_HEADING = re.compile(r"^#.*(dow|\*)\s+user(-?name)?\s+command", re.I | re.M)
_COMMON_USERS = {"root", "nobody", "www-data", "daemon", "ubuntu", "ec2-user"}
_COMMON_COMMANDS = re.compile(
    r"(ba|da|z|k)?sh|python\d*|php\d*|perl|ruby|node|java|cd|source|exec|env|nice|ionice|nohup|flock|timeout|sudo|test"
    r"|run-parts|chronic|cronic|find|rm|cp|mv|cat|touch|echo|rsync|tar|gzip|logrotate"
)
_MAIL_HINT = "Output is kept with each run, not mailed. Set up alerts to hear of failures."
_UNSUPPORTED_VARIABLES = {
    "MAILTO": _MAIL_HINT,
    "MAILFROM": _MAIL_HINT,
    "RANDOM_DELAY": "Give the schedules a jitter instead.",
    "START_HOURS_RANGE": "Limit the hours in the cron expression instead.",
}


@dataclass(frozen=True)
class CrontabEntry:
    """One job. `timezone` is empty if no `CRON_TZ` precedes it: cron then uses the zone of its host."""

    line: int
    cron: str
    timezone: str
    command: str
    stdin: str
    environment: dict[str, str]
    user: str
    comment: str


@dataclass(frozen=True)
class SkippedLine:
    line: int
    text: str
    reason: str


@dataclass(frozen=True)
class Crontab:
    entries: list[CrontabEntry]
    skipped_lines: list[SkippedLine]


def read_crontab(text: str, *, user_column: bool | None = None) -> Crontab:
    """`user_column` is True if a user name precedes each command, as in /etc/crontab, and None to detect that."""
    if len(text) > MAX_CRONTAB_LENGTH:
        raise InvalidInputError(f"This is too large for a crontab: the limit is {MAX_CRONTAB_LENGTH:,} characters.")
    lines = list(_iter_lines(text))
    if user_column is None:
        user_column = bool(_USER_HEADING.search(text)) or _has_user_column([line for _, line, _ in lines])
    crontab = Crontab([], [])
    environment: dict[str, str] = {}
    timezone = ""
    for line_number, line, comment in lines:
        if len(environment) > MAX_VARIABLES:
            raise InvalidInputError(f"Line {line_number}: a crontab may set at most {MAX_VARIABLES} variables.")
        try:
            if not (assignment := _ASSIGNMENT.fullmatch(line)):
                crontab.entries.append(_parse_entry(line_number, line, comment, timezone, environment, user_column))
                continue
            name, value = assignment[1], _strip_quotes(assignment[2])
            if name == "CRON_TZ":
                timezone = value
            elif name not in _UNSUPPORTED_VARIABLES:
                environment[name] = value
            elif value:
                raise InvalidInputError(_UNSUPPORTED_VARIABLES[name])
        except InvalidInputError as error:
            crontab.skipped_lines.append(SkippedLine(line_number, line, str(error)))
    return crontab


def _iter_lines(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, text and directly preceding comment of each assignment or job."""
    comments: list[str] = []
    for line_number, raw in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        line = raw.strip()
        if line.startswith("#"):
            comment = line.lstrip("#").strip()
            if _COLUMN_HEADING.fullmatch(comment) or _is_job(comment):
                comments = []
            elif any(map(str.isalnum, comment)):
                comments.append(comment)
            continue
        if line:
            yield line_number, line, " ".join(comments)
        comments = []


def _is_job(line: str) -> bool:
    job = _JOB.fullmatch(line)
    try:
        return bool(job and parse_cron(job[1]))
    except InvalidInputError:
        return False


def _has_user_column(lines: list[str]) -> bool:
    commands = [job[2].split() for line in lines if _is_job(line) and (job := _JOB.fullmatch(line))]
    if any(words[0] in _COMMON_USERS for words in commands):
        return True
    if any(
        len(words) < 2 or not _NAME.fullmatch(words[0]) or _COMMON_COMMANDS.fullmatch(words[0]) for words in commands
    ):
        return False
    for first_word, second_word, *_ in commands:
        if second_word.startswith("/") or _COMMON_COMMANDS.fullmatch(second_word):
            raise InvalidInputError(
                f"{first_word!r} could be a user or a command. Say whether this crontab has a user column.",
                "user_column",
            )
    return False


def _parse_entry(
    line_number: int, line: str, comment: str, timezone: str, environment: dict[str, str], has_user: bool
) -> CrontabEntry:
    job = _JOB.fullmatch(line)
    if not job:
        raise InvalidInputError("This is neither a setting nor five time fields and a command.")
    cron, remainder, user = " ".join(job[1].split()), job[2], ""
    if cron.lower() == "@reboot":
        raise InvalidInputError("@reboot names no time. Start this with the machine's own service manager.")
    parse_cron(cron)
    if re.match(r"[*?](\s|$)", remainder):
        raise InvalidInputError("This has more than five time fields, which cron does not take.")
    if has_user:
        user, remainder = [*remainder.split(maxsplit=1), ""][:2]
    command, *stdin = (segment.replace("\\%", "%") for segment in re.split(r"(?<!\\)%", remainder))
    if not command.strip():
        raise InvalidInputError("This has no command.")
    stdin_text = "\n".join(stdin)
    if stdin_text and not stdin_text.endswith("\n"):
        stdin_text += "\n"
    return CrontabEntry(
        line_number,
        cron,
        timezone and get_zone(timezone).key,
        command.strip(),
        stdin_text,
        dict(environment),
        user,
        comment,
    )


def _strip_quotes(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
