"""What applying did, or would do."""

import difflib
from typing import Any, Literal

from pydantic import BaseModel

from pipebeat.definitions.yaml_writer import to_yaml

Action = Literal["created", "updated", "removed", "archived", "restored"]
Kind = Literal["project", "pipeline", "schedule", "pool", "calendar"]


class Change(BaseModel):
    action: Action
    kind: Kind
    name: str  # of a schedule, its pipeline's
    detail: str = ""  # which schedule
    diff: str = ""  # only in a dry run


class Report(BaseModel):
    dry_run: bool = False
    changes: list[Change] = []
    unchanged: int = 0  # pipelines in which nothing changed, schedules included
    notes: list[str] = []

    def add(self, action: Action, kind: Kind, name: object, detail: object = "", diff: str = "") -> None:
        self.changes.append(Change(action=action, kind=kind, name=str(name), detail=str(detail), diff=diff))


def difference(before: dict[str, Any], after: dict[str, Any]) -> str:
    old, new = (to_yaml(options).splitlines() if options else [] for options in (before, after))
    lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[3:]
    return "\n".join(" ..." if line.startswith("@@") else line for line in lines)
