from executions.selectors.step_records import get_last_attempt, list_step_records
from executions.services.run_control import trigger_run
from tests.integration.web.clients import get_page_text, make_client
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline


def log_warnings(run):
    run.log.info("Not a warning.")
    for line_number in range(1, 13):
        run.log.warning("Dropped line %d: <b>Total</b>\0", line_number)


def test_the_run_page_shows_the_first_warnings_under_their_step(owner, project):
    steps = [{"type": "python", "function": f"{__name__}:log_warnings"}, {"type": "sql", "query": "SELECT 1"}]
    run = trigger_run(SYSTEM, make_pipeline(project, steps=steps))
    execute_queued_runs()
    run.refresh_from_db()
    records = list_step_records(run, get_last_attempt(run))
    assert [(len(record.warnings), record.warning_count) for record in records] == [(10, 12), (0, 0)]
    text = get_page_text(make_client(owner), "run", run)
    assert '<p class="notice warn">Dropped line 1: &lt;b&gt;Total&lt;/b&gt;\\0</p>' in text
    assert "first 10 of 12 warnings" in text
