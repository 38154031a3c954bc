"""The wizard's last stage: a schedule, if one is wanted, and making the pipeline."""

from functools import cached_property
from typing import Any

from django.db import transaction
from django.utils.datastructures import MultiValueDict

from pipebeat.web.editor.wizard.base import Stage
from pipebeat.web.editor.wizard.databases import ingestion_step
from pipebeat.web.schedule_dialog.form import ScheduleForm
from pipelines.definition import PipelineDefinition
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from pipelines.services.versions import create_pipeline
from pipelines.validation import validate_model

NOT_ANSWERS = ("draft", "do", "csrfmiddlewaretoken", "is_scheduled")


class Schedule(Stage):
    name, label = "schedule", "Schedule"

    @cached_property
    def definition(self) -> PipelineDefinition:
        plan = self.plan
        if plan.source == "file":
            return plan.definition()
        # Whatever was built on the other route is not shown on this one, so it stays out.
        labels = {label: plan.settings.get(label, "") for label in ("name", "description")}
        return validate_model(PipelineDefinition, labels | {"steps": [ingestion_step(plan)]})

    @cached_property
    def form(self) -> ScheduleForm:
        answers = MultiValueDict(self.plan.schedule) if self.plan.schedule else None
        return ScheduleForm(self.actor, answers, project=self.project, declared=self.definition.params)

    def take(self, data: Any) -> None:
        self.plan.is_scheduled = "is_scheduled" in data
        answers = {name: values for name, values in data.lists() if name not in NOT_ANSWERS}
        self.plan.schedule = answers or self.plan.schedule

    def create(self, *, publish: bool) -> Pipeline | None:
        """Both the pipeline and its schedule, or neither. None if the form shows why."""
        with transaction.atomic():
            pipeline = create_pipeline(self.actor, self.project, self.definition, publish=publish)
            try:
                if self.plan.is_scheduled:
                    self.form.save(pipeline)
                return pipeline
            except InvalidInputError as error:
                transaction.set_rollback(True)
                refusal = error
        self.form.refuse(refusal)
        return None

    def context(self) -> dict[str, Any]:
        return {"form": self.form}
