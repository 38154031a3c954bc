"""Rendering reasons, and migrating the sentences that earlier releases stored."""

from uuid import uuid4

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.state import ProjectState

from executions.reasons import NO_REASON, Reason, ReasonCode

STEP = {"step_number": 2, "step_title": "load (eu)"}
FAILURE = Reason(ReasonCode.STEP_FAILED, STEP | {"message": "Bad {row}.\nWorker lost: x died. Starting again."})
FAILURE_TEXT = "Step 2 (load (eu)) failed: Bad {row}.\nWorker lost: x died. Starting again."
LOSS = Reason(ReasonCode.WORKER_LOST, {"worker": "w@host"})
LOSS_TEXT = "Worker lost: w@host stopped answering."


def make_reason(code, cause=None, **arguments):
    return Reason(ReasonCode(code), arguments, cause)


# By the row's status; `upstream` denotes a run that waits or waited for upstreams.
STORED_SENTENCES = {
    "queued": {
        "Waiting for a worker.": make_reason("waiting_for_worker"),
        "An earlier run still holds the pipeline's lock.": make_reason("pipeline_locked"),
        "Waiting for in/a.csv to succeed.": make_reason("step_deferred", message="Waiting for in/a.csv to succeed."),
        f"Retry 1 of 3 follows after 2 minutes. {FAILURE_TEXT}": make_reason(
            "retrying", FAILURE, retry_number=1, max_retries=3, delay_seconds=120
        ),
        f"{LOSS_TEXT} Starting again.": make_reason("restarting", LOSS),
    },
    "succeeded": {"": NO_REASON, "No new file.": make_reason("nothing_to_do", message="No new file.")},
    "cancelled": {"Cancelled by j.doe.": make_reason("cancelled", cancelled_by="j.doe")},
    "failed": {
        FAILURE_TEXT: FAILURE,
        LOSS_TEXT: LOSS,
        "The run could not go on: No disk.": make_reason("run_error", message="No disk."),
        "Its result could not be recorded: No disk.": make_reason("result_not_recorded", message="No disk."),
        "Timed out after 1 hour, in step 2 (load (eu)).": make_reason("timed_out", timeout_seconds=3600, **STEP),
        "Timed out, in step 2 (load (eu)).": make_reason("timed_out", timeout_seconds=None, **STEP),
        "It used more than 4,096 MB of memory.": make_reason("memory_limit_exceeded", limit_mb=4096),
        "Worker lost: its process on w@host died.": make_reason("worker_process_died", worker="w@host"),
        f"{LOSS_TEXT} It was not started again, as a step is not safe to repeat.": make_reason(
            "not_safe_to_repeat", LOSS
        ),
        f"{LOSS_TEXT} That has now happened 3 times.": make_reason("too_many_losses", LOSS, loss_count=3),
        "Edited by hand": make_reason("text", text="Edited by hand"),
    },
    "skipped": {
        "It could not start within the schedule's tolerance.": make_reason("tolerance_exceeded"),
        "Run 1234 had not finished yet.": make_reason("previous_run_active", run_id=1234),
        "It was still waiting when the next slot came, which took its place.": make_reason("replaced_by_next_slot"),
        "Beat was down or behind, and the tolerance of 90 seconds had passed.": make_reason(
            "missed_too_late", during_maintenance=False, tolerance_seconds=90
        ),
        "Scheduling was paused, and only the latest 100 missed slots are caught up.": make_reason(
            "missed_catch_up_limit", during_maintenance=True, max_slots=100
        ),
        "Scheduling was paused, and a later slot superseded this one.": make_reason(
            "missed_superseded", during_maintenance=True
        ),
        "Not a working day: Sunday.": make_reason("non_working_day", names=["Sunday"], has_more=False),
        "Not a working day: A, B and others.": make_reason("non_working_day", names=["A", "B"], has_more=True),
        "The schedule was disabled.": make_reason("schedule_disabled"),
        "The schedule was changed.": make_reason("schedule_changed"),
        "The schedule was deleted.": make_reason("schedule_deleted"),
        "The schedule was set aside because of an error.": make_reason("schedule_set_aside"),
        "The pipeline was paused.": make_reason("pipeline_paused"),
        "The pipeline was paused: Audit 1/2.": make_reason("pipeline_paused", note="Audit 1/2"),
        "The pipeline was not published yet.": make_reason("pipeline_draft"),
        "The pipeline was archived.": make_reason("pipeline_archived"),
        "The pipeline was paused before Beat reached this slot.": make_reason(
            "slot_not_dispatched", make_reason("pipeline_paused")
        ),
    },
    "upstream": {
        "Waiting for a to succeed.": make_reason("waiting_for_upstreams", upstreams=["a"], external_pipeline_ids=[]),
        "It gave up waiting for a, deleted/b and 3 others to succeed.": make_reason(
            "upstream_timeout", upstreams=["a", "deleted/b", "3 others"], external_pipeline_ids=[None]
        ),
        "Needs private/salaries": make_reason("text", text="Needs private/salaries", external_pipeline_ids=[None]),
        "The schedule was disabled.": make_reason("schedule_disabled"),
    },
}
OTHER_SENTENCES = {
    "Step 2 (load (eu)) was not repeated: No answer. Check its destination, then resume the run with `assume` set to "
    "done or not_done.": make_reason("outcome_unknown", **STEP, message="No answer."),
    "Behind run 7: a pipeline never overlaps itself.": make_reason("pipeline_running", run_id=7),
    "Scheduling is paused for maintenance.": make_reason("maintenance"),
    "Restored from a backup, and held until scheduling is resumed.": make_reason("held_after_restore"),
    "No worker serves its queue, heavy.": make_reason("queue_not_served", queue="heavy"),
    "There is no pool db any more. An Administrator can create it again.": make_reason("pool_missing", pool="db"),
    "The pool db has no free capacity.": make_reason("pool_full", pool="db"),
    "Behind earlier runs of the same pipeline.": make_reason("backlog"),
    "Its worker has stopped answering.": make_reason("worker_unresponsive"),
    "It is waiting for a pipeline of another project.": make_reason("waiting_for_upstreams"),
    "It was waiting for a pipeline of another project.": make_reason("upstream_timeout"),
    "A pipeline that it depends on was deleted. Check the schedule and save it again.": make_reason("upstream_deleted"),
    "Unknown zone.": make_reason("schedule_error", message="Unknown zone."),
}


def test_every_code_renders_its_sentence_and_survives_serialization():
    examples = [example for group in (*STORED_SENTENCES.values(), OTHER_SENTENCES) for example in group.items()]
    assert {reason.code for _, reason in examples} == set(ReasonCode)
    for sentence, reason in examples:
        assert str(reason) == sentence
        assert Reason.from_json(reason.to_json()) in {reason}


def test_the_hash_depends_on_the_arguments_but_not_on_their_order():
    reasons = [make_reason("waiting_for_upstreams", upstreams=[f"load-{number}"]) for number in range(100)]
    assert len(set(map(hash, reasons))) == len(reasons)
    reason = make_reason("timed_out", timeout_seconds=60.0, step_number=1, step_title="load")
    assert make_reason("timed_out", step_title="load", step_number=1, timeout_seconds=60) in {reason}


def apply_migrations(loader, state, target, applied):
    for key in loader.graph.forwards_plan(target):
        if key not in applied:
            with connection.schema_editor() as editor:
                state = loader.graph.nodes[key].apply(state, editor)
            applied.add(key)
    return state


@pytest.mark.django_db
def test_migrations_convert_every_released_sentence_in_the_transaction_that_inserted_it():
    with connection.cursor() as cursor:
        # The test's transaction is rolled back, which also drops the schema and resets the search path.
        cursor.execute("CREATE SCHEMA released; SET LOCAL search_path = released")
    loader, applied = MigrationLoader(None), set()
    state = apply_migrations(loader, ProjectState(), ("executions", "0003_vacuum_often"), applied)
    get_model = state.apps.get_model
    user = get_model("auth.User").objects.create(username="owner")
    project = get_model("pipelines.Project").objects.create(name="private", owner=user)
    pipeline = get_model("pipelines.Pipeline").objects.create(name="salaries", project=project)
    external = {"upstreams": ["private/salaries"], "external_pipeline_ids": [pipeline.pk]}
    cases = [(group_name, *example) for group_name, group in STORED_SENTENCES.items() for example in group.items()]
    cases.append(
        ("upstream", "Waiting for private/salaries to succeed.", make_reason("waiting_for_upstreams", **external))
    )
    for group_name, sentence, _ in cases:
        timestamp = "2027-01-01T00:00Z"
        run = get_model("executions.Execution").objects.create(
            pipeline=pipeline,
            status="skipped" if group_name == "upstream" else group_name,
            held=group_name == "upstream",
            reason=sentence,
            scheduled_for=timestamp,
            date="2027-01-01",
            finished_at=None if group_name == "queued" else timestamp,
        )
        if group_name not in ("upstream", "skipped"):
            status = "deferred" if group_name == "queued" else group_name
            run.tries.create(number=1, status=status, reason=sentence, token=1, node=uuid4(), pid=1)
    errors = {"": NO_REASON} | dict(list(OTHER_SENTENCES.items())[-2:])
    for sentence in errors:
        get_model("schedules.Rule").objects.create(pipeline=pipeline, error=sentence)

    state = apply_migrations(loader, state, ("executions", "0004_reason_codes"), applied)
    state = apply_migrations(loader, state, ("schedules", "0002_error_codes"), applied)

    def read_column(model, column):
        return list(state.apps.get_model(model).objects.order_by("pk").values_list(column, flat=True))

    assert read_column("executions.Execution", "reason") == [reason.to_dict() for _, _, reason in cases]
    assert read_column("executions.Attempt", "reason") == [
        reason.to_dict() for group_name, _, reason in cases if group_name not in ("upstream", "skipped")
    ]
    assert read_column("schedules.Rule", "error") == [reason.to_dict() for reason in errors.values()]
