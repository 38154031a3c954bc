"""Builds the table samples of step records."""

from typing import Any

from executions.worker.recorder import AttemptRecorder, sanitize_text
from pipelines.steps.lineage.concealment import HIDDEN

MIN_SECRET_PREFIX_LENGTH = 4


def _sanitize_cell(cell: str, secrets: set[str]) -> str:
    """A long cell is truncated, possibly inside a secret."""
    text = sanitize_text(cell, secrets)
    if secrets and text.endswith("…"):
        for start in range(len(text) - MIN_SECRET_PREFIX_LENGTH):
            if any(secret.startswith(text[start:-1]) for secret in secrets):
                return f"{text[:start]}***…"
    return text


def build_table_sample(summary: dict[str, Any], recorder: AttemptRecorder) -> dict[str, Any]:
    """Return `columns` and `sample` for the current step's record, without secrets or the values of hidden columns."""
    names = [name for name, _ in summary["columns"]]
    hidden_names, secrets = recorder.redactor.find_hidden_outputs(names), recorder.secrets
    return {
        "columns": [[sanitize_text(text, secrets) for text in column] for column in summary["columns"]],
        "sample": [
            [
                cell and (HIDDEN if name in hidden_names else _sanitize_cell(cell, secrets))
                for cell, name in zip(row, names, strict=True)
            ]
            for row in summary["sample"]
        ],
    }
