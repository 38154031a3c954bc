"""Ending one run and claiming the next."""

import pytest
from django.forms.models import model_to_dict
from django.utils import timezone

from executions.broker import get_broker_queue_name
from executions.locks import get_redis_client
from executions.models import Run
from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AttemptResult
from executions.services import claims, recovery, run_status
from executions.services.run_creation import NewRun, create_runs
from executions.worker.claim_loop import _turn
from pipelines.services.pools import save_pool
from tests.support.factories import SYSTEM, make_pipeline, make_schedule, make_worker

RECORDS = {"steps": '[{"index": 0, "status": "succeeded"}]', "log": "A line.\n", "log_offset": 0}
SUCCESS = AttemptResult("succeeded", Reason(ReasonCode.NOTHING_TO_DO, {"message": "Nothing new."}))


@pytest.fixture
def worker(db):
    get_redis_client().delete(get_broker_queue_name("default"))
    return make_worker()


def queue(pipeline, **fields):
    return create_runs([NewRun(pipeline.pk, "MANUAL", timezone.now(), **fields)])[0].id


def turn(worker, claim=None):
    return _turn(worker.pk, claim and (claim, SUCCESS, RECORDS), take=True)[0]


def in_one_statement(worker, claim):
    return run_status.succeed_and_claim(
        claim, SUCCESS, RECORDS, claims.build_claim_parameters(worker.pk, claims.generate_fencing_token())
    )


def what_is_kept(run_id):
    run = Run.objects.get(pk=run_id)
    own = ["id", "pipeline", "version", "run", "scheduled_for", "date", "not_before", "created_at", "started_at"]
    rows = [model_to_dict(run, exclude=own), model_to_dict(run.attempts.get(), exclude=[*own, "fencing_token"])]
    return [row | {"finished_at": bool(row["finished_at"])} for row in rows]


def test_a_success_in_one_statement_is_recorded_as_any_other(project, worker):
    first, second = (queue(make_pipeline(project, name)) for name in "ab")
    done, following = in_one_statement(worker, turn(worker))
    assert (done, following) == (True, claims.lock_attempt(following.fencing_token))
    run_status.finish_attempt(following, SUCCESS, RECORDS)
    assert what_is_kept(first) == what_is_kept(second)


def test_a_dependent_added_during_a_run_still_follows_it(project, worker):
    queue(make_pipeline(project, "upstream"))
    running = turn(worker)
    make_schedule(make_pipeline(project, "report"), after=["upstream"])
    assert turn(worker, running).pipeline == "report"


def test_a_run_that_waited_for_its_own_pipeline_keeps_its_priority(project, worker):
    queue(urgent := make_pipeline(project, "urgent", priority=5))
    running = turn(worker)
    queue(make_pipeline(project, "other"))
    again = queue(urgent)
    assert turn(worker, running).id == again


def test_a_run_that_waited_for_the_pool_gets_the_place_that_is_freed(project, worker):
    save_pool(SYSTEM, "source", 3)
    runs = [queue(make_pipeline(project, name, pool="source")) for name in "abcd"]
    _, middle, _ = turn(worker), turn(worker), turn(worker)
    assert turn(worker, middle).id == runs[3]
    assert [run.pool_slot for run in Run.objects.order_by("pk")] == [1, None, 3, 2]


def test_a_late_success_of_a_worker_given_up_for_dead_changes_nothing(project, worker):
    lost = queue(make_pipeline(project, "a"))
    running = turn(dead := make_worker())
    dead.delete()
    recovery.recover_expired_attempts()
    waiting = queue(make_pipeline(project, "b"))
    assert in_one_statement(worker, running) == (False, None)
    assert dict(Run.objects.values_list("pk", "status")) == {lost: "failed", waiting: "queued"}


@pytest.mark.parametrize(("dependents", "messages"), [(1, 0), (2, 1)])
def test_only_the_dependents_that_it_does_not_take_itself_wake_another_process(project, worker, dependents, messages):
    queue(make_pipeline(project, "upstream"))
    for number in range(dependents):
        make_schedule(make_pipeline(project, f"report{number}"), after=["upstream"])
    assert turn(worker, turn(worker)).pipeline == "report0"
    assert get_redis_client().llen(get_broker_queue_name("default")) == messages


def test_a_run_that_the_end_has_freed_is_woken_for_when_a_dependent_goes_first(project, worker):
    queue(upstream := make_pipeline(project, "upstream"))
    make_schedule(make_pipeline(project, "report", priority=5), after=["upstream"])
    running = turn(worker)
    queue(upstream)
    assert turn(worker, running).pipeline == "report"
    assert get_redis_client().llen(get_broker_queue_name("default")) == 1
