"""The run lists behind the pages, the API and the CLI."""

import pytest
from django.utils import timezone

from executions.models import Run
from executions.reasons import ReasonCode
from executions.selectors.run_history import RunFilter, list_runs, list_schedule_runs
from executions.services.run_creation import NewRun, create_runs
from pipebeat.schemas.runs import RunOut
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from tests.support.factories import SYSTEM, make_pipeline


@pytest.fixture
def run_ids(project):
    pipeline = make_pipeline(project)
    return [run.id for run in create_runs([NewRun(pipeline.pk, "API", timezone.now()) for _ in range(5)])]


def test_pages_merge_several_statuses_newest_first(run_ids):
    for run_id, status in zip(run_ids, ["failed", "cancelled", "succeeded", "failed"], strict=False):
        Run.objects.filter(pk=run_id).update(status=status, finished_at=timezone.now())
    filters, pipelines = RunFilter(["failed", "cancelled"]), Pipeline.objects.all()
    first_page = list_runs(SYSTEM, pipelines, filters, limit=2)
    last_page = list_runs(SYSTEM, pipelines, filters, limit=2, cursor=first_page.next_cursor)
    assert [run.pk for run in first_page.runs + last_page.runs] == [run_ids[3], run_ids[1], run_ids[0]]
    assert last_page.next_cursor == ""


def test_a_summary_has_current_reasons_and_serializes_without_queries(run_ids, django_assert_num_queries):
    page = list_runs(SYSTEM, Pipeline.objects.all(), RunFilter(), limit=10, summary_only=True)
    with django_assert_num_queries(0):
        reason_codes = [RunOut.from_prepared_run(run).reason_code for run in page.runs]
    assert reason_codes == [ReasonCode.QUEUE_NOT_SERVED] * len(run_ids)


@pytest.mark.parametrize("cursor", ["x", "0", "-1", "9" * 19])
def test_an_invalid_cursor_is_rejected(db, cursor):
    with pytest.raises(InvalidInputError) as id_error:
        list_runs(SYSTEM, Pipeline.objects.all(), RunFilter(), limit=1, cursor=cursor)
    with pytest.raises(InvalidInputError) as slot_error:
        list_schedule_runs(SYSTEM, 1, 1, RunFilter(), limit=1, cursor=cursor)
    assert id_error.value.field == slot_error.value.field == "after"
