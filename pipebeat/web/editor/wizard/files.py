"""The first stage, and those of a pipeline that starts from a file."""

from typing import Any

from django import forms

from pipebeat.web.editor import choices
from pipebeat.web.editor.draft_editor import Workbench
from pipebeat.web.editor.wizard.base import Stage
from pipelines.access import Role
from pipelines.definition import PipelineDefinition
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.models import Project
from pipelines.services.files import save_file
from pipelines.validation import validate_model


class BasicsForm(forms.Form):
    project = forms.ChoiceField()
    name = forms.CharField(help_text="Unique in its project, such as clean-orders.")
    description = forms.CharField(widget=forms.Textarea({"rows": 2}), help_text="What the pipeline is for.")


class Basics(Stage):
    name, label = "basics", "Basics"

    def take(self, data: Any) -> None:
        plan, project = self.plan, data.get("project", "")
        plan.project = int(project) if project.isdecimal() and len(project) < 19 else None
        plan.settings |= {label: data.get(label, "").strip() for label in ("name", "description")}
        plan.source = "database" if data.get("source") == "database" else "file"

    def check(self) -> None:
        if self.plan.project is None:
            raise InvalidInputError("Choose a project.", "project")
        if not (name := self.plan.settings["name"]):
            raise InvalidInputError("Name must be filled.", "name")
        validate_model(PipelineDefinition, {"name": name, "description": self.plan.settings["description"]})
        if self.project.pipelines.filter(name=name).exists():
            raise InvalidInputError(f"The project already has a pipeline called {name!r}.", "name")

    def context(self) -> dict[str, Any]:
        projects = list(Project.objects.filter_visible(self.actor, Role.EDITOR).values_list("pk", "name"))
        form = BasicsForm(initial=self.plan.settings | {"project": self.plan.project}, use_required_attribute=False)
        form.fields["project"] = forms.ChoiceField(choices=[("", "Choose…"), *projects] if projects[1:] else projects)
        return self.with_error(form) | {"has_projects": bool(projects)}


class File(Stage):
    name, label = "file", "File"

    def take(self, data: Any) -> None:
        self.plan.file = data.get("file", "")
        if upload := self.request.FILES.get("upload"):
            try:
                entry = save_file(
                    self.actor, self.project, str(upload.name), upload.chunks(), replace="replace" in data
                )
            except ConflictError as error:
                raise ConflictError(f"{error} Then pick it again.") from None
            self.plan.file = entry.path

    def check(self) -> None:
        plan = self.plan
        if plan.file and plan.steps and plan.steps[0].get("type") == "read_file":
            plan.steps[0]["path"] = plan.file
        elif plan.file:
            plan.steps.insert(0, {"type": "read_file", "path": plan.file})
        plan.pane = "steps.0" if plan.steps else "palette"

    def context(self) -> dict[str, Any]:
        files = [path for path, _ in choices.project_files(self.actor, self.project)]
        is_unlisted = self.plan.file and self.plan.file not in files
        return {
            "files": [self.plan.file, *files] if is_unlisted else files,
            "exists": isinstance(self.error, ConflictError),
        }


class Steps(Stage):
    name, label = "steps", "Steps"
    _bench: Workbench | None = None

    @property
    def bench(self) -> Workbench:
        self._bench = self._bench or Workbench(self.actor, self.project, self.plan)
        return self._bench

    def take(self, data: Any) -> None:
        self.bench.take(data)
        first = self.plan.steps[0] if self.plan.steps else {}
        self.plan.file = str(first.get("path", "")) if first.get("type") == "read_file" else ""

    def check(self) -> None:
        if not self.plan.definition().steps:
            raise InvalidInputError("Add at least one step.")

    def act(self, action: str) -> None:
        self.bench.act(action)

    def context(self) -> dict[str, Any]:
        if self.error:
            self.bench.refuse(self.error)
            self.error = None
        return self.bench.context()
