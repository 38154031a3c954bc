"""Running chains: records, retries and resuming."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db.models.functions import Now

from executions import locks
from executions.models import Run
from executions.reasons import ReasonCode
from executions.selectors.step_records import get_last_attempt, list_step_records
from executions.services import claims, run_control
from executions.services.claims import get_checkpoint_directory
from executions.worker.recorder import MAX_LOG_LENGTH
from pipelines.errors import ConflictError
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline, make_python_step, make_worker
from tests.system.steps import read_events

READ = {"type": "read_file", "path": "in.csv"}
WRITE = {"type": "write_file", "path": "out.csv"}


@pytest.fixture
def start(project):
    (project.directory / "in.csv").write_text("a\n1\n1\n2\n")

    def start(steps, test=False, **options):
        return go(run_control.trigger_run(SYSTEM, make_pipeline(project, steps=steps, **options), test=test))

    return start


def go(run):
    Run.objects.filter(pk=run.pk).update(not_before=Now())
    execute_queued_runs()
    return Run.objects.get(pk=run.pk)


def records(run):
    return list_step_records(run, get_last_attempt(run))


def done(project):
    return [event[2] for event in read_events(project.directory)]


def test_the_record_shows_what_completed_what_failed_and_what_never_ran(start):
    run = start([READ, {"type": "remove_duplicates"}, make_python_step("raise_error"), WRITE])
    assert (run.status, run.failed_step) == ("failed", "python")
    assert [(step.status, step.rows_in, step.rows_out) for step in records(run)] == [
        ("succeeded", None, 3),
        ("succeeded", 3, 2),
        ("failed", 2, None),
        ("not run", None, None),
    ]
    assert records(run)[1].sample == [["1"], ["2"]]
    assert records(run)[2].message == "ValueError: The totals do not add up"
    assert "steps.py" in records(run)[2].traceback


def test_retries_wait_in_the_database_with_backoff_and_repeat_no_effect(start, project):
    run = start(
        [make_python_step("record_call"), make_python_step("fail_until_released")], retries=2, retry_delay="1 minute"
    )
    waits = []
    while run.status == "queued":
        waits.append(round((run.not_before - get_last_attempt(run).finished_at) / timedelta(minutes=1)))
        run = go(run)
    assert (waits, run.status, run.attempt_count) == ([1, 2], "failed", 3)
    assert done(project) == ["ran", "tried", "tried", "tried"]


def test_a_resumed_attempt_is_shown_at_its_step_before_it_has_recorded_anything(start):
    run = run_control.resume_run(SYSTEM, start([make_python_step("record_call"), make_python_step("raise_error")]))
    claims.claim_next_run(make_worker().pk, claims.generate_fencing_token())
    assert [record.status for record in records(Run.objects.get(pk=run.pk))] == ["done earlier", "running"]


def test_a_steps_retry_keeps_its_input_and_a_pipelines_retry_reads_again(start, project):
    run = start([READ, make_python_step("fail_until_released", retries=1), WRITE], retries=1)
    (project.directory / "in.csv").write_text("a\n7\n")
    run = go(run)
    assert (records(run)[0].status, records(run)[1].rows_in) == ("done earlier", 3)
    (project.directory / "release").touch()
    assert go(run).status == "succeeded"
    assert (project.directory / "out.csv").read_text() == "a\n7\n"


def test_resume_goes_on_from_the_failed_step_with_its_input_and_version(start, project):
    run = start([READ, make_python_step("record_call"), make_python_step("fail_until_released"), WRITE])
    (project.directory / "in.csv").unlink()
    (project.directory / "release").touch()
    make_pipeline(project, steps=[make_python_step("raise_error")])
    run = go(run_control.resume_run(SYSTEM, run))
    assert (run.status, run.attempt_count, run.failed_step) == ("succeeded", 2, "")
    assert done(project) == ["ran", "tried", "tried"]
    assert (project.directory / "out.csv").read_text() == "a\n1\n1\n2\n"
    with pytest.raises(ConflictError):
        run_control.resume_run(SYSTEM, run)


def test_saved_tables_go_once_the_run_succeeds(start, project, django_capture_on_commit_callbacks):
    run = start([READ, make_python_step("fail_until_released")])
    assert get_checkpoint_directory(run.pk).exists()
    (project.directory / "release").touch()
    with django_capture_on_commit_callbacks(execute=True):
        go(run_control.resume_run(SYSTEM, run))
    assert not get_checkpoint_directory(run.pk).exists()


def test_a_run_that_waits_for_its_file_holds_no_worker_and_uses_no_attempt(start, project):
    run = start([make_python_step("record_call"), {"type": "read_file", "path": "late.csv", "wait_until": "1 hour"}])
    assert (run.status, run.reason.code) == ("queued", ReasonCode.STEP_DEFERRED)
    assert "late.csv" in run.reason.arguments["message"]
    run = go(run)
    (project.directory / "late.csv").write_text("a\n1\n")
    run = go(run)
    assert (run.status, run.attempt_count, done(project)) == ("succeeded", 1, ["ran"])
    assert [step.status for step in records(run)] == ["succeeded", "succeeded"]


def test_a_run_waits_while_someone_else_holds_the_redis_lock(project):
    pipeline = make_pipeline(project)
    other = SimpleNamespace(pipeline_id=pipeline.pk, fencing_token=1)
    locks.exchange_locks(acquire=other)
    run = go(run_control.trigger_run(SYSTEM, pipeline))
    assert (run.status, run.attempt_count, done(project)) == ("queued", 0, [])
    locks.exchange_locks(release=other)
    assert go(run).status == "succeeded"


def test_a_test_run_of_a_draft_writes_nothing(start, project):
    run = start([READ, WRITE, make_python_step("record_call")], test=True, publish=False)
    assert [step.status for step in records(run)] == ["succeeded", "skipped", "skipped"]
    assert [path.name for path in project.directory.iterdir()] == ["in.csv"]


def test_a_flood_of_output_is_capped(start):
    run = start([make_python_step("chatter")])
    log = get_last_attempt(run).log
    assert run.status == "succeeded"
    assert len(log) < MAX_LOG_LENGTH + 100
    assert "The log stops here" in log[-100:]
