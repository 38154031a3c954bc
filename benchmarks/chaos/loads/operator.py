"""Cancels, resumes, edits and repairs through the REST API, whose requests cost less CPU time than commands."""

from collections import Counter
from functools import partial
from typing import Any

import httpx

from benchmarks.chaos.loads.definitions import MAIL, PROJECT, Destination, LoadPipeline
from benchmarks.chaos.loads.servers import DataServers
from pipebeat.operations.wait import wait_for_condition
from tests.support.polling import wait_until
from tests.system.installation import Installation

MAX_REPAIR_ROUNDS = 4
REPAIR_TIMEOUT_SECONDS = 120

# The effects that were begun without a load table, and whose outcome is not recorded.
PENDING_EFFECTS_SQL = """
SELECT r.id AS run_id, p.name AS pipeline,
    receipt.value = 'null' OR r.reason->>'code' = 'outcome_unknown' AS needs_answer
FROM pipelines_pipelinestate s JOIN pipelines_pipeline p ON p.id = s.pipeline_id,
    jsonb_each(s.value::jsonb->'receipts') receipt
    JOIN executions_run r ON r.id = split_part(receipt.key, ' ', 2)::bigint
WHERE s.key LIKE 'effects:%' AND r.status IN ('failed', 'cancelled') ORDER BY r.id
"""
UNFINISHED_RUNS_SQL = "SELECT id, status, reason FROM executions_run WHERE finished_at IS NULL"


class Operator:
    def __init__(self, installation: Installation, servers: DataServers, pipelines: list[LoadPipeline]) -> None:
        self._installation, self._servers = installation, servers
        self.pipelines = {pipeline.name: pipeline for pipeline in pipelines}
        self.counts: Counter[str] = Counter()
        self.requested_repeats: Counter[int] = Counter()  # by run id, how often its message may be sent again
        token = installation.run_cli("tokens", "create", "chaos").stdout.strip()
        self._client = httpx.Client(
            base_url=f"{installation.start_web()}/api/v1",
            headers={"Authorization": f"Bearer {token}", "Connection": "close"},
            timeout=60,
            trust_env=False,
        )

    def create_project(self) -> None:
        self._send_request("POST", "/projects", json={"name": PROJECT})
        for name, body in self._servers.connections.items():
            self._send_request("PUT", f"/connections/{name}", json=body | {"projects": [PROJECT]})

    def apply_pipeline(self, pipeline: LoadPipeline, **params: str) -> None:
        definition = {"project": PROJECT, "pipelines": [pipeline.build_definition()]}
        self._send_request("POST", "/apply", json=definition, params=params)

    def cancel_run(self, run_id: int) -> bool:
        """Return False if the run has ended."""
        return self._send_request("POST", f"/runs/{run_id}/cancel", allows_conflict=True).is_success

    def resume_run(self, run_id: int, **params: str) -> bool:
        """Return False if Pipebeat rejects it. A resume is never forced."""
        return self._send_request("POST", f"/runs/{run_id}/resume", allows_conflict=True, params=params).is_success

    def list_pending_effects(self) -> list[dict[str, Any]]:
        return self._installation.execute_sql(PENDING_EFFECTS_SQL)

    def resolve_effect(self, run_id: int, pipeline: str, needs_answer: bool, may_repeat: bool = False) -> None:
        """Resume a run of `list_pending_effects`, with the outcome that its destination shows.

        `may_repeat` asks for a message again even though it has arrived.
        """
        if self._servers.gate.is_holding_commit(pipeline):
            return  # the destination may still change
        if not needs_answer:
            self.resume_run(run_id)
            return
        destination = self._get_unrecorded_destination(pipeline)
        is_done = self._servers.has_effect(self.pipelines[pipeline], destination, run_id)
        if is_done and may_repeat and destination.server == MAIL:
            is_resumed = self.resume_run(run_id, assume="not_done")
            self.requested_repeats[run_id] += is_resumed
            self.counts["operator: asked for a message again"] += is_resumed
        else:
            answer = "done" if is_done else "not_done"
            self.counts[f"operator: assumed {answer} in {destination.server}"] += self.resume_run(run_id, assume=answer)

    def repair_pipelines(self) -> list[str]:
        """Pause the schedules, resolve the unknown outcomes and run each pipeline. Return the remaining failures."""
        for name in self.pipelines:
            self._send_request("POST", f"/pipelines/{PROJECT}/{name}/pause", json={})
        try:
            return self._run_repair_rounds()
        except TimeoutError as error:
            return [str(error)]

    def _run_repair_rounds(self) -> list[str]:
        failures = dict.fromkeys(self.pipelines, "")
        for _ in range(MAX_REPAIR_ROUNDS):
            self._wait_until_idle()
            for effect in self.list_pending_effects():
                self.resolve_effect(**effect)
                failures[effect["pipeline"]] = ""
            self._wait_until_idle()
            run_ids = {
                name: self._send_request("POST", f"/pipelines/{PROJECT}/{name}/runs", json={}).json()["id"]
                for name in failures
            }
            self._wait_until_idle()
            runs = {name: self._send_request("GET", f"/runs/{run_id}").json() for name, run_id in run_ids.items()}
            failures = {name: run["reason"] for name, run in runs.items() if run["status"] != "succeeded"}
            for effect in self.list_pending_effects():
                failures[effect["pipeline"]] = f"The outcome of run {effect['run_id']} is still unknown."
            if not failures:
                break
        return [f"{name}: {reason}" for name, reason in failures.items()]

    def _get_unrecorded_destination(self, pipeline: str) -> Destination:
        [destination] = [item for item in self.pipelines[pipeline].destinations if not item.has_load_table]
        return destination

    def _wait_until_idle(self) -> None:
        list_unfinished_runs = partial(self._installation.execute_sql, UNFINISHED_RUNS_SQL)
        is_holding_commit = self._servers.gate.is_holding_commit
        if not wait_for_condition(
            lambda: not list_unfinished_runs() and not any(map(is_holding_commit, self.pipelines)),
            REPAIR_TIMEOUT_SECONDS,
        ):
            raise TimeoutError(f"Runs are unfinished after {REPAIR_TIMEOUT_SECONDS} s: {list_unfinished_runs()}")

    def _send_request(self, method: str, path: str, allows_conflict: bool = False, **options: Any) -> httpx.Response:
        def try_request() -> httpx.Response | None:
            response = self._client.request(method, path, **options)
            return None if response.status_code == httpx.codes.SERVICE_UNAVAILABLE else response

        response = wait_until(try_request, 60)
        if not response.is_success and not (allows_conflict and response.status_code == httpx.codes.CONFLICT):
            raise RuntimeError(f"{method} {path} returned {response.status_code}: {response.text}")
        return response
