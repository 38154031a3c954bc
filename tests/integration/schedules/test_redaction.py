"""Upstream names in run reasons and alerts follow access to the upstream's project."""

import pytest

from executions.models import Alert
from executions.reasons import Reason, ReasonCode
from executions.selectors.wait_reasons import prepare_reasons
from pipelines.access import Role
from pipelines.services.projects import create_project, share_project
from schedules.models import Schedule
from schedules.selectors.diagnostics import diagnose_pipeline
from tests.integration.schedules.helpers import runs_of
from tests.support.factories import make_pipeline, make_schedule


@pytest.mark.parametrize("has_upstream_access", [False, True])
def test_external_upstream_is_named_only_to_members_of_its_project(
    clock, owner, non_member, pipeline, has_upstream_access
):
    private = create_project(owner, "private")
    make_pipeline(private, "salaries")
    share_project(owner, pipeline.project, non_member.user, Role.OPERATOR)
    if has_upstream_access:
        share_project(owner, private, non_member.user, Role.VIEWER)
    schedule = make_schedule(pipeline, cron="0 * * * *", wait_for=["private/salaries"], notify_on_failure=True)
    Schedule.objects.update(notify_user=non_member.user)
    clock.tick("01:00")
    clock.tick("02:00")

    prepare_reasons(non_member, runs := runs_of(schedule))

    codes = [ReasonCode.UPSTREAM_TIMEOUT, ReasonCode.WAITING_FOR_UPSTREAMS]
    assert [run.reason.code for run in runs] == codes
    assert ([run.reason for run in runs] != [Reason(code) for code in codes]) == has_upstream_access
    texts = [diagnose_pipeline(non_member, pipeline, f"2080-01-01 {time}").text for time in ("01:00", "02:00")]
    assert {"salaries" in text for text in (*texts, Alert.objects.get().body)} == {has_upstream_access}
