"""Exit codes, and the translation of exceptions into error messages."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from pipebeat.cli.output import escape_control_characters
from pipelines.errors import InvalidInputError, NotFoundError, PipebeatError, UnavailableError


class ExitCode(IntEnum):
    FAILED = 1  # a run did not succeed, or the request was rejected
    BAD_INPUT = 2  # also click's code for a usage error
    NOT_FOUND = 3
    NO_DATABASE = 4
    WAIT_TIMEOUT = 5
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class CommandError(click.ClickException):
    def __init__(self, message: str, code: ExitCode = ExitCode.FAILED) -> None:
        super().__init__(escape_control_characters(message))
        self.exit_code = code  # type: ignore[misc]


class DatabaseUnavailableError(UnavailableError):
    def __init__(self, cause: Exception) -> None:
        from pipebeat import config  # imported lazily: commands without a database do not need it

        if config.read_config().database_url:
            super().__init__(f"PostgreSQL cannot be reached: {str(cause).partition(chr(10))[0]}")
        else:
            super().__init__("Pipebeat is not running in this home. Start it with `pipebeat up`.")


_EXIT_CODES = {
    InvalidInputError: ExitCode.BAD_INPUT,
    NotFoundError: ExitCode.NOT_FOUND,
    DatabaseUnavailableError: ExitCode.NO_DATABASE,
}


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except PipebeatError as error:
        code = next(
            (code for error_type, code in _EXIT_CODES.items() if isinstance(error, error_type)), ExitCode.FAILED
        )
        raise CommandError(str(error), code) from error
    except (KeyboardInterrupt, click.Abort):
        click.echo(err=True)
        raise click.exceptions.Exit(ExitCode.INTERRUPTED) from None
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would raise a second BrokenPipeError.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.exceptions.Exit(ExitCode.PIPE_CLOSED) from None
    except UnicodeError as error:
        raise CommandError(
            f"The input is not valid {getattr(error, 'encoding', 'UTF-8')}.", ExitCode.BAD_INPUT
        ) from error
    except Exception as error:
        raise _translate_database_error(error) or error from error.__cause__


def _translate_database_error(error: Exception) -> CommandError | None:
    if "django.db" not in sys.modules:
        return None
    from django.db import Error, InterfaceError, OperationalError

    sqlstate = getattr(error.__cause__, "sqlstate", None) or ""
    if isinstance(error, Error) and sqlstate in ("42P01", "42703"):  # undefined_table, undefined_column
        return CommandError("The database is older than this release. Run `pipebeat migrate`.", ExitCode.NO_DATABASE)
    if isinstance(error, OperationalError | InterfaceError):
        return CommandError(f"PostgreSQL stopped the command: {str(error).partition(chr(10))[0]}", ExitCode.NO_DATABASE)
    return None
