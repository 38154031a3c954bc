"""Builds the template context of the candidate readings that a failed preview offers."""

import json
from collections.abc import Mapping
from typing import Any

from executions.services.previews import Candidate, PreviewResult, normalize_cell
from pipebeat.web.options import format_label

MAX_VISIBLE_COLUMNS = 6


def build_candidate_cards(result: PreviewResult) -> list[dict[str, Any]]:
    return [_build_card(candidate, result) for candidate in result.candidates]


def _build_card(candidate: Candidate, result: PreviewResult) -> dict[str, Any]:
    cells = _index_cells(candidate)
    # Cells correspond by position only between tables of the same shape.
    comparable_cells = [
        _index_cells(other)
        for other in result.candidates
        if (other.rows, len(other.columns)) == (candidate.rows, len(candidate.columns))
    ]
    differing_keys = {
        key for key, cell in cells.items() if any(other.get(key, cell) != cell for other in comparable_cells)
    }
    differing_indexes = {index for _, index in differing_keys}
    ranked_indexes = sorted(range(len(candidate.columns)), key=lambda index: index not in differing_indexes)
    visible_indexes = sorted(ranked_indexes[:MAX_VISIBLE_COLUMNS])
    return {
        "candidate": candidate,
        "label": _format_options(candidate.options),
        "assumption": _format_options(candidate.assumed_options),
        "action": f"choose:{result.failed_step}:{json.dumps(candidate.options)}",
        "columns": [candidate.columns[index] for index in visible_indexes],
        "has_hidden_columns": len(candidate.columns) > MAX_VISIBLE_COLUMNS,
        "rows": [
            (number, [(row[index], (number, index) in differing_keys) for index in visible_indexes])
            for number, row in zip(candidate.row_numbers, candidate.sample, strict=True)
        ],
    }


def _index_cells(candidate: Candidate) -> dict[tuple[int, int], str | None]:
    """Return the normalized cells by row number and column index. Row 0 has the column names."""
    cells: dict[tuple[int, int], str | None] = {(0, index): name for index, (name, _) in enumerate(candidate.columns)}
    for number, row in zip(candidate.row_numbers, candidate.sample, strict=True):
        for index, (cell, (_, type_name)) in enumerate(zip(row, candidate.columns, strict=True)):
            cells[number, index] = normalize_cell(cell, type_name)
    return cells


def _format_options(options: Mapping[str, Any]) -> str:
    return "; ".join(f"{format_label(name)}: {_format_value(value)}" for name, value in options.items())


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {_format_value(item)}" for key, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
