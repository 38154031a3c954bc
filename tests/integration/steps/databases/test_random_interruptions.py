"""Seeded sequences of runs, interruptions and resumes, for several shapes of pipeline."""

import random
from collections import Counter

import pytest

from executions.models import Run
from executions.selectors.effects import has_unknown_outcome
from tests.integration.steps.databases.conftest import (
    build_read_step,
    build_write_step,
    limit_to_kinds,
)
from tests.integration.steps.databases.interruptions import interrupt_effect, resume_and_run, run_pipeline
from tests.integration.steps.databases.shop import (
    COUNTING_SCRIPT,
    DELTA,
    EMAIL,
    FILE,
    FIRST,
    FUNCTION,
    GATE,
    NEW_FILES,
    SECOND,
    read_file_ids,
    read_mailed_ids,
    write_input,
)
from tests.integration.steps.databases.shop import mail_server as mail_server
from tests.integration.steps.databases.shop import shop as shop
from tests.support.factories import make_pipeline

pytestmark = limit_to_kinds("sqlite")
SEED_COUNT = 1
SOURCES = {
    "union": [
        build_read_step(name="odd", query="SELECT id FROM orders WHERE id % 2 = 1", watermark="id"),
        build_read_step(name="even", query="SELECT id FROM orders WHERE id % 2 = 0", watermark="id"),
        {"type": "union", "steps": "odd"},
    ],
    "join": [
        DELTA,
        build_read_step(name="lookup", table="orders"),
        {"type": "use", "step": "orders"},
        {"type": "join", "step": "lookup", "by": "id", "how": "semi"},
    ],
    "files": [NEW_FILES],
    "growing": [NEW_FILES],
    "function": [DELTA, FUNCTION],
    "late": [DELTA],
}


@pytest.mark.parametrize("shape", SOURCES)
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_interruptions_and_resumes_deliver_each_row_once(project, shop, mail_server, shape, seed):
    rng = random.Random(f"{shape}{seed}")
    upsert = build_write_step("latest", mode="upsert", key="id")
    destinations = [FIRST, GATE, *rng.sample([SECOND, upsert, COUNTING_SCRIPT, EMAIL, FILE], rng.randint(1, 5))]
    rng.shuffle(destinations)
    pipeline = make_pipeline(project, steps=[*SOURCES[shape], *destinations], retries=rng.randrange(2))
    late_ids = []

    def write_files():
        if shape == "growing":
            write_input(project, "a.csv", "id\n" + "".join(f"{row_id}\n" for row_id in shop.all_ids))
        for row_id in shop.all_ids if shape == "files" else []:
            if rng.random() < 0.2 or not (project.directory / f"in/{row_id}.csv").exists():
                write_input(project, f"{row_id}.csv", f"id\n{row_id}\n")

    def commit_late_rows():
        while late_ids:
            shop.sql(f"INSERT INTO orders VALUES ({late_ids.pop()})")

    for _ in range(10):
        if rng.random() < 0.5:
            commit_late_rows()
        if shape == "late" and rng.random() < 0.5:
            shop.row_count += 1
            late_ids.append(shop.row_count)
        shop.add_rows(rng.randrange(3))
        write_files()
        shop.sql("DROP TABLE IF EXISTS gate", *["CREATE TABLE gate (id int)"] * (rng.random() < 0.6))
        stopped_runs = list(Run.objects.filter(status__in=["failed", "cancelled"]).order_by("pk"))
        is_done = rng.random() < 0.7
        with interrupt_effect(rng.randint(1, 8), is_done=is_done, is_cancelled=rng.random() < 0.6):
            if stopped_runs and rng.random() < 0.4:
                resume_and_run(rng.choice(stopped_runs), force=True)
            else:
                run_pipeline(pipeline)
        for run in Run.objects.order_by("pk"):
            if has_unknown_outcome(run):
                resume_and_run(run, assume="done" if is_done else "not_done", force=True)
    commit_late_rows()
    shop.sql("CREATE TABLE IF NOT EXISTS gate (id int)")
    if shape == "function":
        for stopped_run in Run.objects.filter(status__in=["failed", "cancelled"]).order_by("pk"):
            resume_and_run(stopped_run, force=True)
        run_pipeline(pipeline)
    run = run_pipeline(pipeline)
    assert run.status == "succeeded", str(run.reason)
    for step in destinations:
        if "table" in step:
            assert shop.read_ids(step["table"]) == shop.all_ids, step["table"]
    assert EMAIL not in destinations or read_mailed_ids(mail_server) == shop.all_ids
    assert FILE not in destinations or read_file_ids(project) == shop.all_ids
    assert set(Counter(shop.read_ids("calls")).values()) <= {1}
