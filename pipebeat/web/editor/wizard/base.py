"""The wizard's answers so far, and what all its stages have in common."""

from typing import Any, ClassVar, Literal

from django.http import HttpRequest

from pipebeat.web.editor.drafts import Draft
from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError, PipebeatError
from pipelines.models import Project


class Plan(Draft):
    stage: str = "basics"
    project: int | None = None
    source: Literal["file", "database"] = "file"
    file: str = ""
    # From a database. The rest of the answers are the options of one `ingest_tables` step.
    ingestion: dict[str, str] = {}
    tables: dict[str, dict[str, str | None]] = {}  # for each connection and schema; None is a snapshot
    is_scheduled: bool = False
    schedule: dict[str, list[str]] | None = None  # the Schedule form, as it was posted


class Stage:
    name: ClassVar[str]
    label: ClassVar[str]

    def __init__(self, request: HttpRequest, actor: Actor, plan: Plan) -> None:
        self.request, self.actor, self.plan = request, actor, plan
        self.error: PipebeatError | None = None

    @property
    def project(self) -> Project:
        return Project.objects.get_for(self.actor, Role.EDITOR, pk=self.plan.project or 0)

    def take(self, data: Any) -> None:
        """Put the answers into the plan, right or wrong, so that going back loses nothing."""

    def check(self) -> None:
        """Raise if the person cannot go on yet."""

    def act(self, action: str) -> None:
        """A button of the stage's own."""

    def context(self) -> dict[str, Any]:
        return {}

    def with_error(self, form: Any) -> dict[str, Any]:
        """The context for a form, with the error at its control."""
        if isinstance(self.error, InvalidInputError) and self.error.field in form.fields:
            form.cleaned_data = {}  # add_error needs it
            form.add_error(self.error.field, str(self.error))
            self.error = None
        return {"form": form}
