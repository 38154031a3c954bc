"""User-facing errors. Every interface displays their message without a traceback."""

from collections.abc import Mapping, Sequence
from typing import Any


class PipebeatError(Exception):
    pass


class InvalidInputError(PipebeatError, ValueError):
    """Invalid input. `field` is the dotted path of the invalid value, such as `steps.2.columns`."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class ForbiddenError(PipebeatError):
    pass


class NotFoundError(PipebeatError):
    """Also raised for an object that exists but that the actor has no permission to view."""


class ConflictError(PipebeatError):
    """The request is valid, but conflicts with the current state of the object."""


class ConfirmationRequiredError(ConflictError):
    """The request would skip, repeat or overwrite rows, so it needs `option` set to one of `choices`."""

    def __init__(self, question: str, option: str, choices: Mapping[str, str]) -> None:
        """`choices` has the label of each value."""
        super().__init__(f"{question}\nNothing was changed. To go on, set `{option}` to {' or '.join(choices)}.")
        self.question, self.option, self.choices = question, option, choices


class UnavailableError(PipebeatError):
    """A required service is unreachable or cannot be started."""


class StepError(Exception):
    """An expected step failure. The message explains the cause to the pipeline's author."""


class UnreachableError(StepError):
    """A server, table or file is unavailable. The message has no row value, so outgoing alerts include it."""


class OutcomeUnknownError(StepError):
    """A commit or a message was sent, but not acknowledged. The effect may have happened, so no retry may repeat it."""


class AmbiguousInputError(StepError):
    """The input has several plausible readings. Each of `candidates` has the step options that select one."""

    def __init__(self, message: str, candidates: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(message)
        self.candidates = [dict(options) for options in candidates]
