"""User actions on runs: start, cancel, run again and resume."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from executions.database import get_database_time
from executions.models import Run, Source, Status
from executions.reasons import ReasonCode
from executions.retry_policy import AssumedOutcome
from executions.selectors.effects import has_unknown_outcome
from executions.selectors.stale_runs import describe_stale_resume
from executions.selectors.timezones import get_default_timezone
from executions.services import run_status
from executions.services.run_creation import NewRun, create_runs
from pipelines.access import Actor, Role
from pipelines.errors import ConfirmationRequiredError, ConflictError, InvalidInputError
from pipelines.models import Pipeline, PipelineVersion
from pipelines.services import audit
from pipelines.steps.parameters import validate_parameter_values
from pipelines.validation import check_text

MAX_KEY_LENGTH = 200
OUTCOME_LABELS = {"done": "It was done: go on after it", "not_done": "It was not done: repeat it"}


def get_runnable_pipeline(actor: Actor, pipeline_id: int, *, test: bool = False) -> tuple[Pipeline, PipelineVersion]:
    """Return the pipeline and the version that would run. Raise unless `actor` may start it."""
    version_field = "latest_version" if test else "published_version"
    pipelines = Pipeline.objects.select_related("project", version_field)
    pipeline = pipelines.get_for(actor, Role.EDITOR if test else Role.OPERATOR, pk=pipeline_id)
    if pipeline.archived:
        raise ConflictError(f"{pipeline} is archived. Restore it first.")
    if (version := getattr(pipeline, version_field)) is None:
        raise ConflictError(f"{pipeline} is a draft. Publish it, or start a test run.")
    return pipeline, version


@transaction.atomic
def trigger_run(
    actor: Actor,
    pipeline: Pipeline,
    params: Mapping[str, Any] | None = None,
    *,
    scheduled_for: datetime | None = None,
    timezone: str | None = None,
    test: bool = False,
    idempotency_key: str = "",
) -> Run:
    """Queue a run. `test` runs the latest draft without effects. A reused `idempotency_key` returns the earlier run."""
    pipeline, version = get_runnable_pipeline(actor, pipeline.pk, test=test)
    if len(check_text(idempotency_key, "idempotency_key")) > MAX_KEY_LENGTH:
        message = f"An idempotency key may have at most {MAX_KEY_LENGTH} characters, not {len(idempotency_key)}."
        raise InvalidInputError(message, "idempotency_key")
    run = NewRun(
        pipeline.pk,
        Source.API if actor.via == "api" else Source.MANUAL,
        scheduled_for or get_database_time(),
        timezone or get_default_timezone(pipeline),
        version_id=version.pk if test else None,
        params=validate_parameter_values(version.spec.params, params or {}),
        is_test=test,
        triggers_dependents=not test,
        started_by=actor.name,
        idempotency_key=idempotency_key,
    )
    return _create_run(actor, pipeline, run, "started a test run of" if test else "ran")


@transaction.atomic
def run_again(actor: Actor, run: Run) -> Run:
    """Queue a new run, from the first step, for the same slot and with the same parameters."""
    run = Run.objects.get_for(actor, Role.OPERATOR, pk=run.pk)
    pipeline, version = get_runnable_pipeline(actor, run.pipeline_id, test=run.is_test)
    copied_fields = "schedule_id", "date", "window_start", "params", "is_test", "is_backfill", "triggers_dependents"
    new_run = NewRun(
        pipeline.pk,
        Source.MANUAL,
        run.scheduled_for,
        run.timezone,
        version_id=version.pk if run.is_test else None,
        started_by=actor.name,
        **{field: getattr(run, field) for field in copied_fields},
    )
    return _create_run(actor, pipeline, new_run, "ran again")


@transaction.atomic
def resume_run(actor: Actor, run: Run, *, assume: AssumedOutcome | None = None, force: bool = False) -> Run:
    """Continue from the failed step, with its checkpoint and the same version.

    `assume` settles an effect whose outcome is unknown. `force` lets the run overwrite the output of a newer one.
    """
    run = Run.objects.select_for_update(no_key=True, of=["self"]).get_for(actor, Role.OPERATOR, pk=run.pk)
    if run.status not in (Status.FAILED, Status.CANCELLED):
        raise ConflictError(f"{run} is {run.status}. Only a failed or cancelled run can be resumed.")
    pipeline, _ = get_runnable_pipeline(actor, run.pipeline_id, test=run.is_test)
    # The reason `outcome_unknown` has told the user, so resuming is then a request to send a message again.
    is_informed = run.reason.code == ReasonCode.OUTCOME_UNKNOWN and actor.via != "admin"
    if assume is None and not is_informed and has_unknown_outcome(run):
        question = (
            f"A step of run {run.pk} was interrupted, and may or may not have had its effect. Check its destination."
        )
        raise ConfirmationRequiredError(question, "assume", OUTCOME_LABELS)
    if not force and (message := describe_stale_resume(run)):
        raise ConfirmationRequiredError(message, "force", {"true": "Resume and overwrite"})
    run_status.requeue_run(run, assume, force)
    detail = ", ".join(filter(None, [str(run), assume and f"assuming {assume}", "forced" if force else ""]))
    audit.record_action(actor, "resumed a run of", pipeline, pipeline.project_id, detail)
    return Run.objects.get(pk=run.pk)


@transaction.atomic
def cancel_run(actor: Actor, run: Run) -> Run:
    """A running run stays `running` until its worker has stopped it, within two seconds."""
    run = Run.objects.get_for(actor, Role.OPERATOR, pk=run.pk)
    if not cancel_pipeline_runs(actor, run.pipeline, Run.objects.filter(pk=run.pk)):
        raise ConflictError(f"{run} has already ended.")
    run.refresh_from_db()
    return run


@transaction.atomic
def cancel_pipeline_runs(actor: Actor, pipeline: Pipeline, runs: QuerySet[Run]) -> int:
    """Cancel those of `runs` that belong to `pipeline` and are active. Return their number."""
    pipeline = Pipeline.objects.get_for(actor, Role.OPERATOR, pk=pipeline.pk)
    if run_count := run_status.cancel_runs(runs.filter(pipeline=pipeline), actor.name):
        detail = str(runs.first()) if run_count == 1 else f"{run_count:,} runs"
        audit.record_action(actor, "cancelled runs of", pipeline, pipeline.project_id, detail)
    return run_count


def _create_run(actor: Actor, pipeline: Pipeline, run: NewRun, audit_action: str) -> Run:
    if not (created := create_runs([run])):
        return pipeline.runs.exclude(idempotency_key="").get(idempotency_key=run.idempotency_key)
    audit.record_action(actor, audit_action, pipeline, pipeline.project_id, f"Run {created[0].id}")
    created_run = Run.objects.get(pk=created[0].id)
    created_run.pipeline = pipeline
    return created_run
