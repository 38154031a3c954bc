"""Pausing, archiving and deleting pipelines."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from pipelines.services import audit
from pipelines.signals import pipeline_changed, pipeline_removing
from pipelines.validation import check_text


def pause_pipeline(actor: Actor, pipeline: Pipeline, reason: str = "", resume_at: datetime | None = None) -> Pipeline:
    """Stop its schedules from firing. Manual runs still work, and a running one goes on."""
    if len(check_text(reason, "reason")) > 200:
        raise InvalidInputError("Keep the reason to 200 characters.", "reason")
    if resume_at and resume_at <= timezone.now():
        raise InvalidInputError("The time to resume has already passed.", "resume_at")
    return _change(actor, pipeline, Role.OPERATOR, "paused", paused=True, pause_reason=reason, resume_at=resume_at)


def resume_pipeline(actor: Actor, pipeline: Pipeline) -> Pipeline:
    return _change(actor, pipeline, Role.OPERATOR, "resumed", paused=False, pause_reason="", resume_at=None)


@transaction.atomic
def resume_due_pipelines(now: datetime) -> None:
    for pipeline in Pipeline.objects.select_for_update(no_key=True, skip_locked=True).filter(resume_at__lte=now):
        resume_pipeline(Actor.system(), pipeline)


@transaction.atomic
def archive_pipelines(actor: Actor, pipelines: Sequence[Pipeline], *, force: bool = False) -> None:
    """Put pipelines away with their history. Unless forced, a Conflict names what still depends on them."""
    ids = {pipeline.pk for pipeline in pipelines}
    rows = (
        Pipeline.objects.filter_visible(actor, Role.EDITOR).filter(pk__in=ids).select_related("project").order_by("pk")
    )
    found = list(rows.select_for_update(no_key=True, of=["self"]))
    for missing in ids - {pipeline.pk for pipeline in found}:
        _locked(actor, Pipeline(pk=missing), Role.EDITOR)  # raises the right refusal
    if changed := [pipeline for pipeline in found if not pipeline.archived]:
        for pipeline in changed:
            pipeline.archived = True
        Pipeline.objects.filter(pk__in=[pipeline.pk for pipeline in changed]).update(archived=True)
        audit.record_entries(
            [audit.build_entry(actor, "archived", pipeline, pipeline.project_id) for pipeline in changed]
        )
        pipeline_changed.send(Pipeline, pipelines=changed)
    pipeline_removing.send(Pipeline, actor=actor, pipelines=pipelines, force=force, deleting=False)


def restore_pipeline(actor: Actor, pipeline: Pipeline) -> Pipeline:
    return _change(actor, pipeline, Role.EDITOR, "restored", archived=False)


@transaction.atomic
def delete_pipelines(actor: Actor, pipelines: Sequence[Pipeline], *, force: bool = False) -> None:
    """Remove pipelines for good, with their versions, schedules and runs."""
    pipelines = [_locked(actor, pipeline, Role.OWNER) for pipeline in pipelines]
    pipeline_removing.send(Pipeline, actor=actor, pipelines=pipelines, force=force, deleting=True)
    audit.record_entries([audit.build_entry(actor, "deleted", pipeline, pipeline.project_id) for pipeline in pipelines])
    Pipeline.objects.filter(pk__in=[pipeline.pk for pipeline in pipelines]).delete()


def _locked(actor: Actor, pipeline: Pipeline, role: Role) -> Pipeline:
    rows = Pipeline.objects.select_related("project").select_for_update(no_key=True, of=["self"])
    return rows.get_for(actor, role, pk=pipeline.pk)


@transaction.atomic
def _change(actor: Actor, pipeline: Pipeline, role: Role, action: str, **values: object) -> Pipeline:
    pipeline = _locked(actor, pipeline, role)
    if any(getattr(pipeline, field) != value for field, value in values.items()):
        paused_until = pipeline.resume_at
        for field, value in values.items():
            setattr(pipeline, field, value)
        pipeline.save(update_fields=list(values))
        audit.record_action(actor, action, pipeline, pipeline.project_id, str(values.get("pause_reason", "")))
        pipeline_changed.send(Pipeline, pipelines=[pipeline], paused_until=paused_until)
    return pipeline
