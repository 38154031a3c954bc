from datetime import datetime
from zoneinfo import ZoneInfo

from tests.support.polling import wait_until
from tests.system.recipes.samples import ORDERS

LONDON = ZoneInfo("Europe/London")
OPERATOR_SCRIPT = """
from django.contrib.auth.models import User
from executions.services import run_control
from pipelines.services import projects
from pipelines.access import Actor, Role
from pipelines.errors import ForbiddenError
from pipelines.models import Pipeline
from tests.support.factories import SYSTEM

pipeline, colleague = Pipeline.objects.get(), User.objects.create_user("colleague")
projects.share_project(SYSTEM, pipeline.project, colleague, Role.OPERATOR)
run_control.trigger_run(Actor(colleague, "admin"), pipeline, params={"month": "2025-02-14"})
try:
    Pipeline.objects.get_for(Actor(colleague, "admin"), Role.EDITOR, pk=pipeline.pk)
except ForbiddenError:
    print("may not edit")
"""


def test_a_late_slot_exports_its_previous_month_and_an_operator_can_export_another(site):
    site.create_project("finance")
    site.apply_recipes("month-end")
    site.warehouse.sql(
        ORDERS,
        "INSERT INTO orders (order_id, ordered_on) SELECT n, date '2025-01-01' + n FROM generate_series(0, 200) n",
    )
    # 5 May 2025 was a bank holiday, which made the 6th the third working day.
    slots = [datetime(2025, 5, 6, 6, tzinfo=LONDON), datetime(2025, 6, 4, 6, tzinfo=LONDON)]
    site.make_due("month-end", *slots)
    site.installation.start_beat()
    site.installation.start_worker()
    assert "may not edit" in site.installation.run_python(OPERATOR_SCRIPT)
    wait_until(lambda: site.query_value("SELECT count(*) FROM executions_run WHERE status = 'succeeded'") == 3, 60)

    scheduled = site.execute_sql("SELECT scheduled_for FROM executions_run WHERE source = 'SCHEDULE' ORDER BY 1")
    assert [run["scheduled_for"] for run in scheduled] == slots
    exports = {
        path.name: [line.split(",")[1] for line in path.read_text().splitlines()[1:]]
        for path in (site.installation.get_project_directory("finance") / "exports").iterdir()
    }
    assert exports == {
        f"orders-2025-{month:02}.csv": [f"2025-{month:02}-{day + 1:02}" for day in range(days)]
        for month, days in {2: 28, 4: 30, 5: 31}.items()
    }
