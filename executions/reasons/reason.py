import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from executions.reasons.codes import ReasonCode
from executions.reasons.messages import render_message


@dataclass(frozen=True, slots=True)
class Reason:
    """`str()` renders the sentence.

    The values of `arguments` are JSON scalars or lists of them, so that a reason equals its stored copy.
    """

    code: ReasonCode
    arguments: Mapping[str, Any] = field(default_factory=dict)
    cause: "Reason | None" = None

    def __bool__(self) -> bool:
        return self.code is not ReasonCode.NONE

    def __hash__(self) -> int:
        # Includes `arguments`: Beat groups thousands of runs by reasons that differ only in their upstreams.
        return hash((self.code, frozenset(map(_freeze_argument, self.arguments.items())), self.cause))

    def __str__(self) -> str:
        arguments = self.arguments if self.cause is None else {**self.arguments, "cause": str(self.cause)}
        return render_message(self.code, arguments)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which omits empty members: `NO_REASON` is `{}`."""
        members = {"code": self.code.value, "arguments": self.arguments}
        if self.cause is not None:
            members["cause"] = self.cause.to_dict()
        return {name: value for name, value in members.items() if value}

    def to_json(self) -> str:
        return to_json(self.to_dict()).decode() if self else "{}"

    @staticmethod
    def from_dict(members: Mapping[str, Any]) -> "Reason":
        if not members:
            return NO_REASON
        cause = members.get("cause")
        return Reason(
            ReasonCode(members["code"]),
            members.get("arguments", {}),
            None if cause is None else Reason.from_dict(cause),
        )

    @staticmethod
    def from_json(text: str) -> "Reason":
        return NO_REASON if text == "{}" else Reason.from_dict(json.loads(text))


def _freeze_argument(argument: tuple[str, Any]) -> tuple[str, Any]:
    name, value = argument
    return name, tuple(value) if isinstance(value, list) else value


NO_REASON = Reason(ReasonCode.NONE)
