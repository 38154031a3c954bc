"""Runs pipelines in this process, and interrupts them around a destination's commit as a dead worker would."""

from contextlib import contextmanager

import pytest
from django.db.models.functions import Now

from executions import locks
from executions.models import Run
from executions.reasons import Reason, ReasonCode
from executions.services import run_control
from executions.services.recovery import abort_attempt
from executions.worker.recorder import LeaseLostError
from pipelines.connectors.databases.dbapi import DbapiSession
from pipelines.connectors.databases.postgresql import PostgresqlSession
from pipelines.connectors.smtp import Smtp
from pipelines.connectors.storage.local import LocalStorage
from tests.support.factories import SYSTEM, execute_queued_runs

EFFECT_METHODS = [
    (PostgresqlSession, "commit"),
    (DbapiSession, "commit"),
    (Smtp, "send"),
    (LocalStorage, "upload_file"),
]


@contextmanager
def interrupt_effect(effect_number, *, is_done=True, is_cancelled=False):
    """Stop the attempt at its `effect_number`th commit, upload or message, after that effect if `is_done`."""
    calls = []

    def wrap_method(method):
        def call_method(*arguments, **options):
            calls.append(method)
            if len(calls) != effect_number:
                return method(*arguments, **options)
            if is_done:
                method(*arguments, **options)
            if is_cancelled:
                run_control.cancel_run(SYSTEM, Run.objects.get(status="running"))
            raise LeaseLostError

        return call_method

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in EFFECT_METHODS:
            patch.setattr(owner, name, wrap_method(getattr(owner, name)))
        yield


def finish_run(run):
    """Execute attempts until `run` has finished, recovering those that were interrupted."""
    while (run := Run.objects.get(pk=run.pk)).is_active:
        if run.status == "running":
            locks.exchange_locks(release=run)
            abort_attempt(run.fencing_token, "lost", lambda _: Reason(ReasonCode.WORKER_LOST, {"worker": "test"}))
        Run.objects.filter(pk=run.pk, status="queued").update(not_before=Now())
        execute_queued_runs()
    return run


def run_pipeline(pipeline, **params):
    return finish_run(run_control.trigger_run(SYSTEM, pipeline, params=params))


def resume_and_run(failed_run, **options):
    return finish_run(run_control.resume_run(SYSTEM, failed_run, **options))
