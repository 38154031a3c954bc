"""Replaces the passwords in a crontab's variables by references to variables of the workers' environment."""

import re
import shlex
from dataclasses import replace
from itertools import count

from pipelines.errors import InvalidInputError
from schedules.timing.crontab import CrontabEntry

_SECRET_NAME = re.compile(
    r"PASS|PWD|SECRET|TOKEN|CRED|AUTH(?!OR(?!IZ))|KEY|WEBHOOK|COOKIE|SALT|(^|_)(PW|PAT|PIN|DSN)(_|$)", re.IGNORECASE
)
_LOCATION_NAME = re.compile(r"(.*(FILE|PATH|DIR|SOCK)|(OLD)?PWD)", re.IGNORECASE)
# A URL with a password, or a connection string or query with one.
_SECRET_VALUE = re.compile(r"://[^/\s@]*:[^\s@]+@|(password|passwd|pwd|secret|token|key|sig)\s*=", re.IGNORECASE)
_SHELL_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()<>'"\\])+"""
_INLINE_ASSIGNMENT = re.compile(rf"""(?<![^\s;&|('"])([A-Za-z_]\w*)=(?=({_SHELL_WORD}))""", re.ASCII)
_COMMENTED_ASSIGNMENT = re.compile(r"\b([A-Za-z_]\w*)\s*=\s*(?=(\S+))")
_EXPANSION = re.compile(r"""'[^']*'|\\.|([$`])""")


def is_secret_variable(name: str, value: str) -> bool:
    has_secret_name = _SECRET_NAME.search(name) and not _LOCATION_NAME.fullmatch(name)
    return bool(value and (has_secret_name or _SECRET_VALUE.search(value)))


def mask_assignments(text: str) -> str:
    """Cut `text` at its first secret value. It is not valid shell syntax, so the end of the value is unknown."""
    for match in _COMMENTED_ASSIGNMENT.finditer(text):
        if is_secret_variable(match[1], match[2]):
            return f"{text[: match.end()]}***"
    return text


class SecretVariables:
    def __init__(self) -> None:
        self.origins: dict[str, tuple[str, int]] = {}  # the crontab's name and the first job's line, by worker variable
        self._worker_names: dict[tuple[str, str], str] = {}

    def extract_secrets(self, entry: CrontabEntry) -> tuple[CrontabEntry, dict[str, str]]:
        """Return `entry` without its passwords, and the `secret_env` option that supplies them."""
        secret_env, command, offset = {}, "", 0
        for match in _INLINE_ASSIGNMENT.finditer(entry.command):
            name, word = match.groups()
            # A value that the shell computes, such as $(cat file), is not in the crontab.
            is_computed = word.lstrip('"').startswith(("$", "`"))
            if match.start() < offset or is_computed or not is_secret_variable(name, word):
                continue
            if any(_EXPANSION.findall(word)) or _ends_in_quotation(entry.command[: match.start()]):
                raise InvalidInputError(f"Its command contains the value of {name}. Set that on a line of its own.")
            worker_name = self._get_worker_name(name, shlex.split(word)[0], entry.line)
            secret_env[worker_name] = worker_name
            command += f'{entry.command[offset : match.end()]}"${worker_name}"'
            offset = match.end(2)
        environment = {}
        for name, value in entry.environment.items():
            if is_secret_variable(name, value):
                secret_env[name] = self._get_worker_name(name, value, entry.line)
            else:
                environment[name] = value
        command += entry.command[offset:]
        return replace(
            entry, command=command, environment=environment, comment=mask_assignments(entry.comment)
        ), secret_env

    def _get_worker_name(self, name: str, value: str, line: int) -> str:
        """The prefix keeps a variable such as PGPASSWORD from affecting the worker itself."""
        if (name, value) not in self._worker_names:
            candidates = (f"CRON_{name}" + (f"_{number}" if number > 1 else "") for number in count(1))
            worker_name = next(candidate for candidate in candidates if candidate not in self.origins)
            self._worker_names[name, value], self.origins[worker_name] = worker_name, (name, line)
        return self._worker_names[name, value]


def _ends_in_quotation(text: str) -> bool:
    try:
        shlex.split(text)
    except ValueError:
        return True
    return False
