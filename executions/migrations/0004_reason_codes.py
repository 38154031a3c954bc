"""Convert the stored reason sentences of runs and attempts to codes with arguments.

The patterns are a frozen copy of the sentences that earlier releases wrote. Each distinct sentence is parsed once, and
rows without a reason are not rewritten.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from django.db import migrations, models

UNIT_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
DURATION = rf"\d+ (?:{'|'.join(UNIT_SECONDS)})s?"
OUTAGE = r"(?P<during_maintenance>Scheduling was paused|Beat was down or behind), and "

# The first match wins. A sentence that ends in arbitrary text precedes those that are recognized by their suffix.
PATTERNS = {
    "retrying": rf"Retry (?P<retry_number>\d+) of (?P<max_retries>\d+) follows after (?P<delay_seconds>{DURATION})\. "
    r"(?P<cause>.+)",
    "step_failed": r"Step (?P<step_number>\d+) \((?P<step_title>.*?)\) failed: (?P<message>.*)",
    "run_error": r"The run could not go on: (?P<message>.*)",
    "result_not_recorded": r"Its result could not be recorded: (?P<message>.*)",
    "restarting": r"(?P<cause>Worker lost: .+) Starting again\.",
    "not_safe_to_repeat": r"(?P<cause>Worker lost: .+) It was not started again, as a step is not safe to repeat\.",
    "too_many_losses": r"(?P<cause>Worker lost: .+) That has now happened (?P<loss_count>\d+) times\.",
    "worker_process_died": r"Worker lost: its process on (?P<worker>.+) died\.",
    "worker_lost": r"Worker lost: (?P<worker>.+) stopped answering\.",
    "timed_out": rf"Timed out(?: after (?P<timeout_seconds>{DURATION}))?, in step (?P<step_number>\d+) "
    r"\((?P<step_title>.*)\)\.",
    "memory_limit_exceeded": r"It used more than (?P<limit_mb>\d[\d,]*) MB of memory\.",
    "cancelled": r"Cancelled by (?P<cancelled_by>.+)\.",
    "waiting_for_worker": r"Waiting for a worker\.",
    "pipeline_locked": r"An earlier run still holds the pipeline's lock\.",
    "tolerance_exceeded": r"It could not start within the schedule's tolerance\.",
    "previous_run_active": r"Run (?P<run_id>\d+) had not finished yet\.",
    "replaced_by_next_slot": r"It was still waiting when the next slot came, which took its place\.",
    "missed_too_late": rf"{OUTAGE}the tolerance of (?P<tolerance_seconds>{DURATION}) had passed\.",
    "missed_catch_up_limit": rf"{OUTAGE}only the latest (?P<max_slots>\d+) missed slots are caught up\.",
    "missed_superseded": rf"{OUTAGE}a later slot superseded this one\.",
    "non_working_day": r"Not a working day: (?P<names>.+?)(?P<has_more> and others)?\.",
    "slot_not_dispatched": r"(?P<cause>The (?:schedule|pipeline) was .+) before Beat reached this slot\.",
    "schedule_disabled": r"The schedule was disabled\.",
    "schedule_changed": r"The schedule was changed\.",
    "schedule_deleted": r"The schedule was deleted\.",
    "schedule_set_aside": r"The schedule was set aside because of an error\.",
    "pipeline_paused": r"The pipeline was paused(?:: (?P<note>.+))?\.",
    "pipeline_draft": r"The pipeline was not published yet\.",
    "pipeline_archived": r"The pipeline was archived\.",
}
COMPILED_PATTERNS = {code: re.compile(pattern, re.DOTALL | re.ASCII) for code, pattern in PATTERNS.items()}
UPSTREAM_PATTERN = re.compile(r"(?:(?P<timeout>It gave up w)|W)aiting for (?P<names>.+) to succeed\.")


def parse_duration(text: str | None) -> int | None:
    if text is None:
        return None
    count, unit = text.split()
    return int(count) * UNIT_SECONDS[unit.removesuffix("s")]


CONVERTERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("retry_number", "max_retries", "step_number", "loss_count", "run_id", "max_slots"), int),
    **dict.fromkeys(("delay_seconds", "timeout_seconds", "tolerance_seconds"), parse_duration),
    "limit_mb": lambda text: int(text.replace(",", "")),
    "during_maintenance": lambda text: text == "Scheduling was paused",
    "names": lambda text: text.split(", "),
    "has_more": bool,
}


def parse_sentence(text: str, fallback_code: str = "text", fallback_argument: str = "text") -> dict[str, Any]:
    for code, pattern in COMPILED_PATTERNS.items():
        if match := pattern.fullmatch(text):
            groups = match.groupdict()
            reason: dict[str, Any] = {"code": code}
            if cause := groups.pop("cause", None):
                reason["cause"] = parse_sentence(f"{cause}." if code == "slot_not_dispatched" else cause)
            arguments = {
                name: CONVERTERS.get(name, str)(value)
                for name, value in groups.items()
                if value is not None or name in CONVERTERS
            }
            return reason | {"arguments": arguments} if arguments else reason
    return {"code": fallback_code, "arguments": {fallback_argument: text}}


def parse_upstream_sentence(text: str, pipeline_ids: dict[str, int]) -> dict[str, Any]:
    """An external upstream is spelled PROJECT/NAME. One that cannot be identified gets the id None, which hides it."""
    if match := UPSTREAM_PATTERN.fullmatch(text):
        leading, _, last = match["names"].rpartition(" and ")
        names = [*leading.split(", "), last] if leading else [last]
        external_ids = [pipeline_ids.get(name) for name in names if "/" in name]
        return {
            "code": "upstream_timeout" if match["timeout"] else "waiting_for_upstreams",
            "arguments": {"upstreams": names, "external_pipeline_ids": external_ids},
        }
    reason = parse_sentence(text)
    if reason["code"] == "text":
        reason["arguments"]["external_pipeline_ids"] = [None]
    return reason


def parse_reason(text: str, kind: str, pipeline_ids: dict[str, int]) -> dict[str, Any]:
    """`kind` is the row's status, or `upstream` for a run that waits or waited for its upstreams."""
    if kind == "upstream":
        return parse_upstream_sentence(text, pipeline_ids)
    if kind == "succeeded":
        return {"code": "nothing_to_do", "arguments": {"message": text}}
    if kind in ("queued", "deferred"):
        return parse_sentence(text, "step_deferred", "message")
    return parse_sentence(text)


KIND_EXPRESSIONS = {
    "executions_execution": "CASE WHEN held OR cause = 'upstream' THEN 'upstream' ELSE status END",
    "executions_attempt": "status",
}


def convert_reasons(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    pipelines = apps.get_model("pipelines", "Pipeline").objects.using(connection.alias)
    pipeline_ids = {
        f"{project}/{name}": pk for pk, project, name in pipelines.values_list("pk", "project__name", "name")
    }
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE executions_parsed_reason (sentence text, kind text, parsed jsonb)")
        for table, kind_expression in KIND_EXPRESSIONS.items():
            sentences = f"SELECT DISTINCT reason_text, {kind_expression} FROM {table} WHERE reason_text <> ''"
            cursor.execute(f"DECLARE sentences NO SCROLL CURSOR FOR {sentences}")
            while cursor.execute("FETCH 10000 FROM sentences") and (rows := cursor.fetchall()):
                with cursor.copy("COPY executions_parsed_reason FROM STDIN") as copy:
                    for text, kind in rows:
                        copy.write_row((text, kind, json.dumps(parse_reason(text, kind, pipeline_ids))))
            cursor.execute("CLOSE sentences")
            cursor.execute("ANALYZE executions_parsed_reason")
            cursor.execute(
                f"UPDATE {table} SET reason = parsed FROM executions_parsed_reason "
                f"WHERE reason_text <> '' AND reason_text = sentence AND {kind_expression} = kind"
            )
            cursor.execute("TRUNCATE executions_parsed_reason")
        cursor.execute("DROP TABLE executions_parsed_reason")


class Migration(migrations.Migration):
    dependencies = [("executions", "0003_vacuum_often")]

    operations = [
        # A restore inserts rows in this transaction, and ALTER TABLE rejects a table with pending trigger events.
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE"),
        migrations.RenameField("execution", "reason", "reason_text"),
        migrations.RenameField("attempt", "reason", "reason_text"),
        migrations.AddField("execution", "reason", models.JSONField(blank=True, db_default={})),
        migrations.AddField("attempt", "reason", models.JSONField(blank=True, db_default={})),
        migrations.RunPython(convert_reasons),
        migrations.RemoveField("execution", "reason_text"),
        migrations.RemoveField("attempt", "reason_text"),
    ]
