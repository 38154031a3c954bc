"""The prompts that precede a deletion, or a change that would skip, repeat or overwrite rows."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from pipelines.errors import ConfirmationRequiredError, ConflictError

T = TypeVar("T")

yes_option = click.option("--yes", is_flag=True, help="Skip the confirmation prompt.")
watermarks_option = click.option(
    "--watermarks",
    type=click.Choice(["keep", "reset"]),
    help="What to do with a watermark if the change would skip or repeat rows.",
)


def confirm_deletion(description: str, yes: bool) -> None:
    try:
        is_confirmed = yes or click.confirm(f"Delete {description}?", err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        is_confirmed = False
    if not is_confirmed:
        raise ConflictError("Nothing was deleted. To skip the confirmation prompt, add --yes.")


def run_with_answers(operation: Callable[..., T], **answers: Any) -> T:
    """Call `operation(**answers)`. If it needs another answer, ask in a terminal, or else name the option."""
    try:
        return operation(**answers)
    except ConfirmationRequiredError as error:
        is_flag = list(error.choices) == ["true"]
        if not sys.stdin.isatty():
            options = " or ".join(f"--{error.option}{'' if is_flag else f' {value}'}" for value in error.choices)
            raise ConflictError(f"{error.question}\nNothing was changed. To go on, add {options}.") from None
        click.echo(error.question, err=True)
        if is_flag:
            answers[error.option] = click.confirm(f"{error.choices['true']}?", abort=True, err=True)
        else:
            choices = click.Choice(list(error.choices))
            answers[error.option] = click.prompt(error.option.capitalize(), type=choices, err=True)
    return run_with_answers(operation, **answers)
