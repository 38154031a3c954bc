"""Which queued run a worker claims."""

from datetime import timedelta

import pytest
from django.utils import timezone

from executions.models import Node, Run, Source
from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AttemptResult
from executions.selectors.wait_reasons import refresh_wait_reasons
from executions.services import claims, fleet, recovery, run_control, run_status
from executions.services.run_creation import NewRun, create_runs
from executions.worker.claim_loop import process_runs
from pipelines.services.pools import save_pool
from tests.support.factories import SYSTEM, make_pipeline, make_worker


@pytest.fixture
def claim_next(db):
    worker = make_worker()
    return lambda node=worker: claims.claim_next_run(node.pk, claims.generate_fencing_token())


def queue_runs(pipeline, run_count=1, source="MANUAL", **fields):
    runs = [NewRun(pipeline.pk, source, timezone.now(), **fields) for _ in range(run_count)]
    return [run.id for run in create_runs(runs)]


def get_wait_reason(run_id):
    run = Run.objects.get(pk=run_id)
    refresh_wait_reasons([run])
    return run.reason


def finish_claim(claim):
    return run_status.finish_attempt(claim, AttemptResult("succeeded"))


def complete_claimable_runs(claim_next):
    run_ids = []
    while claim := claim_next():
        run_ids.append(claim.id)
        finish_claim(claim)
    return run_ids


def test_higher_priority_is_claimed_first_and_backfills_last(project, claim_next):
    (old,) = queue_runs(make_pipeline(project, "old", priority=100), is_backfill=True)
    (low,) = queue_runs(make_pipeline(project, "low", priority=-100))
    (high,) = queue_runs(make_pipeline(project, "high", priority=5))
    assert [claim_next().id for _ in range(3)] == [high, low, old]


def test_a_pipeline_never_overlaps_itself_and_keeps_its_order(project, claim_next):
    pipeline = make_pipeline(project)
    ids = queue_runs(pipeline, 3) + queue_runs(pipeline)
    for expected in ids:
        claim = claim_next()
        assert claim.id == expected
        assert claim_next() is None
        if expected != ids[-1]:
            assert get_wait_reason(ids[-1]) == Reason(ReasonCode.PIPELINE_RUNNING, {"run_id": expected})
        finish_claim(claim)


def test_a_backlog_does_not_starve_other_pipelines(project, claim_next):
    queue_runs(make_pipeline(project, "busy"), 50)
    (other_id,) = queue_runs(make_pipeline(project, "other_id"))
    finish_claim(claim_next())
    assert claim_next().id == other_id


def test_a_scheduled_run_precedes_a_backfill_of_its_pipeline(project, claim_next):
    pipeline = make_pipeline(project)
    queue_runs(pipeline, 5, is_backfill=True)
    running = claim_next()
    (live,) = queue_runs(pipeline, source="SCHEDULE")
    finish_claim(running)
    assert claim_next().id == live


def test_cancelling_the_head_of_a_backlog_unblocks_the_next_run(project, claim_next):
    earlier, later = queue_runs(make_pipeline(project), 2)
    run_control.cancel_run(SYSTEM, Run(pk=earlier))
    assert claim_next().id == later


def test_recovery_unblocks_a_backlog_whose_head_was_deleted(project, claim_next):
    earlier, later = queue_runs(make_pipeline(project), 2)
    Run.objects.filter(pk=earlier).delete()
    assert claim_next() is None
    recovery.clean_up_queue()
    assert claim_next().id == later


def test_a_pool_limits_its_runs_and_blocks_no_others(project, claim_next):
    save_pool(SYSTEM, "source", 2)
    pooled = [queue_runs(make_pipeline(project, f"p{n}", pool="source"))[0] for n in range(3)]
    (free,) = queue_runs(make_pipeline(project, "free"))
    earlier, later, unpooled = claim_next(), claim_next(), claim_next()
    assert [earlier.id, later.id, unpooled.id] == [*pooled[:2], free]
    assert claim_next() is None
    assert get_wait_reason(pooled[2]) == Reason(ReasonCode.POOL_FULL, {"pool": "source"})
    finish_claim(later)
    assert claim_next().id == pooled[2]


def test_a_run_follows_its_pipeline_to_another_queue(project, claim_next):
    (run,) = queue_runs(make_pipeline(project, queue="heavy"))
    assert claim_next() is None
    assert get_wait_reason(run) == Reason(ReasonCode.QUEUE_NOT_SERVED, {"queue": "heavy"})
    make_pipeline(project)
    assert claim_next().id == run


@pytest.mark.parametrize("stale_values", [{"queue": "retired"}, {"pool": "deleted"}])
def test_recovery_reroutes_a_run_with_a_stale_queue_or_pool(project, claim_next, stale_values):
    (run,) = queue_runs(make_pipeline(project))
    (unserved,) = queue_runs(make_pipeline(project, "heavy", queue="heavy"))
    Run.objects.filter(pk=run).update(**stale_values)
    assert claim_next() is None
    recovery.move_misrouted_runs()
    assert (claim_next().id, claim_next()) == (run, None)
    assert get_wait_reason(unserved) == Reason(ReasonCode.QUEUE_NOT_SERVED, {"queue": "heavy"})


def test_a_run_past_its_tolerance_is_never_started(project, claim_next):
    (run,) = queue_runs(make_pipeline(project), source="SCHEDULE", expires_at=timezone.now())
    assert claim_next() is None
    recovery.clean_up_queue()
    assert Run.objects.get(pk=run).cause == "too_late"


def test_a_draining_or_unresponsive_worker_claims_nothing(project, claim_next):
    queue_runs(make_pipeline(project))
    draining, unresponsive = make_worker(), make_worker()
    fleet.drain_worker(SYSTEM, draining)
    Node.objects.filter(pk=unresponsive.pk).update(heartbeat_at=timezone.now() - timedelta(minutes=1))
    assert (claim_next(draining), claim_next(unresponsive)) == (None, None)
    assert claim_next()


def test_maintenance_blocks_all_but_manual_runs(project, claim_next):
    (scheduled,) = queue_runs(make_pipeline(project, "a"), source="SCHEDULE")
    (manual,) = queue_runs(make_pipeline(project, "b"))
    fleet.set_maintenance(SYSTEM, True)
    assert (claim_next().id, claim_next()) == (manual, None)
    fleet.set_maintenance(SYSTEM, False)
    assert claim_next().id == scheduled


@pytest.mark.parametrize("source", Source.values)
def test_restored_runs_are_held_until_scheduling_is_resumed(project, claim_next, source):
    pipeline = make_pipeline(project)
    restored_ids = queue_runs(pipeline, 3, source)
    fleet.pause_after_restore(SYSTEM)
    recovery.clean_up_queue()
    assert claim_next() is None
    assert {get_wait_reason(run_id).code for run_id in restored_ids} == {ReasonCode.HELD_AFTER_RESTORE}

    manual_ids = queue_runs(pipeline, 2)
    assert complete_claimable_runs(claim_next) == manual_ids
    fleet.set_maintenance(SYSTEM, False)
    assert complete_claimable_runs(claim_next) == restored_ids


def test_a_restored_running_run_is_held_after_its_recovery(project, claim_next):
    run_ids = queue_runs(make_pipeline(project, retries=1), 2, "API")
    original_worker = make_worker()
    claim_next(original_worker)
    fleet.pause_after_restore(SYSTEM)
    original_worker.delete()
    recovery.recover_expired_attempts()
    assert (claim_next(), get_wait_reason(run_ids[0]).code) == (None, ReasonCode.HELD_AFTER_RESTORE)
    fleet.set_maintenance(SYSTEM, False)
    assert complete_claimable_runs(claim_next) == run_ids


def test_resuming_a_cancelled_restored_run_releases_only_that_run(project, claim_next):
    _, resumed_id = queue_runs(make_pipeline(project), 2, "API")
    fleet.pause_after_restore(SYSTEM)
    run_control.cancel_run(SYSTEM, Run(pk=resumed_id))
    run_control.resume_run(SYSTEM, Run(pk=resumed_id))
    assert complete_claimable_runs(claim_next) == [resumed_id]


def test_a_worker_with_an_expired_lease_records_nothing(project, claim_next):
    (run,) = queue_runs(make_pipeline(project, retries=1))
    dead = make_worker()
    earlier = claim_next(dead)
    dead.delete()
    recovery.recover_expired_attempts()
    later = claim_next()
    assert (later.id, later.number) == (run, 2)
    assert not finish_claim(earlier)
    assert [attempt.status for attempt in Run.objects.get().attempts.order_by("number")] == ["lost", "running"]


def test_an_idempotency_key_gives_the_same_run(project):
    pipeline = make_pipeline(project)
    runs = [run_control.trigger_run(SYSTEM, pipeline, idempotency_key=key).pk for key in ("a", "a", "b")]
    assert runs[0] == runs[1] != runs[2]


def test_a_process_that_is_notified_early_polls_until_the_run_exists(project, monkeypatch):
    pipeline, worker, claim, claim_results = make_pipeline(project), make_worker(), claims.claim_next_run, []
    process_runs(worker.pk, poll_timeout=0.01)  # returns when no run arrives

    def record_claim(*arguments):
        claim_results.append(claim(*arguments))
        if len(claim_results) == 3:
            queue_runs(pipeline)
        return claim_results[-1]

    monkeypatch.setattr(claims, "claim_next_run", record_claim)
    process_runs(worker.pk, poll_timeout=60)
    assert claim_results[:3] == [None] * 3
    assert Run.objects.get().status == "succeeded"
