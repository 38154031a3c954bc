import json
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from pipelines.steps.base import UnrepeatableStep
from pipelines.steps.context import StepContext
from pipelines.steps.effects import RecordedEffect
from pipelines.steps.network.http_options import HttpStep

_CONTENT_TYPES = {"json": "application/json", "jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}


class Webhook(HttpStep, UnrepeatableStep):
    """Call a URL. It sends `body`, or the table, or else the pipeline's name, the run's id and its slot as JSON."""

    label = "Call a webhook"
    group = "Destinations"

    type: Literal["webhook"]
    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = "POST"
    """The request's method."""
    send_table: Literal["json", "jsonl", "csv"] | None = None
    """Send the table's rows in this format, instead of `body`."""

    @model_validator(mode="after")
    def _validate_body(self) -> Self:
        if self.body is not None and self.send_table:
            raise ValueError("Give either `body` or `send_table`.")
        if self.method == "GET" and (self.body is not None or self.send_table):
            raise ValueError("A GET request has no body. Use `query`, or another `method`.")
        return self

    @property
    def records_effect(self) -> bool:
        return True

    @property
    def consumes_rows(self) -> bool:
        return self.send_table is not None

    def run(self, ctx: StepContext) -> None:
        effect = ctx.host.open_effect(self.step_id)
        if input_ctx := effect.select_input():
            self._send_request(input_ctx, effect)

    def _send_request(self, ctx: StepContext, effect: RecordedEffect[StepContext]) -> None:
        request = self.build_request(ctx, self.method)
        # Identical for every attempt of this step in this run, so that the server can deduplicate requests.
        idempotency_key = sha256(f"{ctx.pipeline} {ctx.run_id} {ctx.scheduled_for} {self.model_dump_json()}".encode())
        headers = {"idempotency-key": idempotency_key.hexdigest()[:32]}
        if request.body is None and (self.send_table or self.method not in ("GET", "DELETE")):
            request.body = (
                self._write_table(ctx, self.send_table) if self.send_table else self._serialize_run_metadata(ctx)
            )
            headers["content-type"] = _CONTENT_TYPES[self.send_table or "json"]
        request = replace(
            request, headers={**headers, **request.headers}, has_effects=True, before_send=ctx.host.confirm_lease
        )
        with self.create_client(ctx) as client:
            url = self.build_url(ctx, client)
            with effect.record_around():
                status_code = client.send_request(url, request, lambda response: response.status_code)
        ctx.log.info("%s responded with status %d.", self.connection, status_code)

    def _write_table(self, ctx: StepContext, format: str) -> Path:
        from pipelines.steps.files.table_writer import dump_table

        dump_table(ctx, ctx.tables.current, file := ctx.scratch / f"webhook.{format}", format)
        return file

    def _serialize_run_metadata(self, ctx: StepContext) -> bytes:
        metadata = {
            "pipeline": ctx.pipeline,
            "run_id": ctx.run_id,
            "scheduled_for": ctx.scheduled_for.isoformat(),
            "date": ctx.date.isoformat(),
            "rows": ctx.tables.count_rows() if ctx.has_tables and ctx.tables.has_current else None,
        }
        return json.dumps(metadata).encode()
