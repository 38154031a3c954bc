import codecs
import os
import re
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, field_validator

from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.base import UnrepeatableStep
from pipelines.steps.code.command_injection import find_unsafe_argument
from pipelines.steps.code.line_logger import LineLogger
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.concealment import HIDDEN
from pipelines.steps.parameters import Parameter
from pipelines.steps.placeholders import find_placeholders

_USE_ENV_HINT = 'Pass it as a variable, `env: {PARAM_NAME: "${params.NAME}"}`, and read "$PARAM_NAME" in your script.'


class Command(UnrepeatableStep):
    """Run a program, with the worker's rights and no shell.

    Its output goes to the run's log, and an exit code other than 0 fails the step. The table is left as it is.
    """

    label: ClassVar[str] = "Command"
    group: ClassVar[str] = "Code"
    reads_current_table: ClassVar[bool] = False
    administrators_only: ClassVar[bool] = True

    type: Literal["command"] = "command"
    argv: list[str] = Field(min_length=1)
    """The program, then each argument. Write `$${HOME}` to pass the text `${HOME}` to a shell."""
    env: dict[str, str] = {}
    """Environment variables to add. One that contains a parameter needs a name that starts with `PARAM_`."""
    secret_env: dict[str, str] = {}
    """Variables for passwords, each with the name of the worker's variable that has its value. The log masks them."""
    cwd: str | None = None
    """The working directory, as an absolute path. By default it is an empty directory that is removed after the run."""
    stdin: str | None = None
    """Text for the program's standard input."""

    @field_validator("argv")
    @classmethod
    def _validate_program(cls, argv: list[str]) -> list[str]:
        if not argv[0] or "${" in argv[0]:
            raise ValueError(f"The first item of `argv` must name the program, without placeholders, not {argv[0]!r}.")
        return argv

    @field_validator("cwd")
    @classmethod
    def _validate_cwd(cls, cwd: str | None) -> str | None:
        if cwd is not None and ("${" in cwd or not Path(cwd).is_absolute()):
            raise ValueError(f"`cwd` must be an absolute path without placeholders, not {cwd!r}.")
        return cwd

    @field_validator("env", "secret_env")
    @classmethod
    def _validate_variable_names(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} is not a valid variable name. Use letters, digits and underscores.")
        return env

    def check(self, declared: Mapping[str, Parameter]) -> None:
        if HIDDEN in self.env.values():
            raise InvalidInputError(f"`env` has {HIDDEN!r}, as in a Viewer's export. Export as an Editor.", "env")
        # `choices` does not make a parameter safe: any user who can edit the parameters can add a choice.
        text_parameters = {name for name, parameter in declared.items() if parameter.type == "text"}

        def has_text_parameter(option: str) -> bool:
            return any(placeholder.parameter in text_parameters for placeholder in find_placeholders(option))

        if argument := find_unsafe_argument(self.argv, has_text_parameter):
            raise InvalidInputError(f"The placeholder in {argument!r} could be run as code. {_USE_ENV_HINT}", "argv")
        if any(placeholder.parameter for placeholder in find_placeholders(self.stdin or "")):
            raise InvalidInputError(f"A parameter in `stdin` could be run as code. {_USE_ENV_HINT}", "stdin")
        for name, value in self.env.items():
            if any(placeholder.parameter for placeholder in find_placeholders(value)) and not name.startswith("PARAM_"):
                raise InvalidInputError(
                    f"Variables such as PATH control what a program runs, so one that contains a parameter must "
                    f"start with PARAM_. Rename {name} to PARAM_{name}.",
                    "env",
                )

    def run(self, ctx: StepContext) -> None:
        secret_env = self._read_secret_variables()
        output = LineLogger(ctx.log, secret_env.values())
        with self._start_process(ctx, secret_env) as process:
            try:
                _stream_output(process, output)
                exit_code = process.wait()
            except BaseException:
                process.kill()
                raise
        if exit_code:
            exit_description = (
                f"exited with code {exit_code}"
                if exit_code > 0
                else f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
            )
            # Omit long lines instead of truncating them: redaction would not match a partial secret.
            recent_lines = [line for line in output.recent_lines if len(line) <= 2000]
            raise StepError("\n".join([f"{self.argv[0]} {exit_description}.", *recent_lines]))

    def _read_secret_variables(self) -> dict[str, str]:
        for name, worker_name in self.secret_env.items():
            if worker_name.startswith("PIPEBEAT_"):
                raise StepError(f"`secret_env` cannot pass on Pipebeat's own setting {worker_name}.")
            if worker_name not in os.environ:
                raise StepError(f"`secret_env` reads {name} from {worker_name}, which is not set for this worker.")
        return {name: os.environ[worker_name] for name, worker_name in self.secret_env.items()}

    def _start_process(self, ctx: StepContext, secret_env: dict[str, str]) -> subprocess.Popen[bytes]:
        argv = [_fill_argument(argument, ctx) for argument in self.argv]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PIPEBEAT_")}
        env |= {name: ctx.fill(value) for name, value in self.env.items()} | secret_env
        default_cwd = ctx.scratch / "command"
        default_cwd.mkdir(parents=True, exist_ok=True)
        # Writing to a pipe could deadlock while the program is blocked on its output; a file cannot.
        with tempfile.TemporaryFile(dir=ctx.scratch) as stdin:
            stdin.write(ctx.fill(self.stdin or "").encode())
            stdin.seek(0)
            ctx.host.confirm_lease()
            try:
                # The child stays in the worker's process group, because stopping a run signals that group.
                return subprocess.Popen(
                    argv,
                    env=env,
                    cwd=self.cwd or default_cwd,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            except (OSError, ValueError) as error:
                hint = " There is no shell: write each argument as a separate item of `argv`." if " " in argv[0] else ""
                raise StepError(f"Cannot start {argv[0]}: {error}.{hint}") from error


def _fill_argument(argument: str, ctx: StepContext) -> str:
    filled = ctx.fill(argument)
    if filled.startswith(("-", "@")) and argument.startswith("${"):
        placeholder = find_placeholders(argument)[0]
        if placeholder.parameter and isinstance(placeholder.resolve(ctx), str | None):
            raise StepError(
                f"The value of {placeholder.text} starts with {filled[0]!r}, so it would be taken for an option."
            )
    return filled


def _stream_output(process: subprocess.Popen[bytes], output: LineLogger) -> None:
    """Log the output until EOF or until `process` exits, since a background child may leave the pipe open."""
    assert process.stdout
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    # Output that is unread at exit is limited by the pipe buffer: at most 1 MiB, or 16 reads of 64 KiB.
    reads_after_exit = 16
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while reads_after_exit:
            has_exited = process.poll() is not None
            reads_after_exit -= has_exited
            if selector.select(0 if has_exited else 0.2):
                if not (chunk := os.read(process.stdout.fileno(), 65536)):
                    break
                output.write(decoder.decode(chunk))
    output.flush()
