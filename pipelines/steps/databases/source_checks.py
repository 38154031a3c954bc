"""Detects sources whose new rows can never be above the watermark."""

import re
from hashlib import sha256

from pipelines.errors import StepError
from pipelines.steps.databases.progress import parse_number
from pipelines.steps.databases.watermark_store import Position
from pipelines.steps.databases.watermarks import Watermark


def check_id_sequence(watermark: Watermark, position: Position) -> list[str]:
    """Fail if the ids of a table have restarted. Return its first row's id and hash, for the next `position`.

    Deleting the newest rows also lowers the highest id, but leaves the first row as it was.
    """
    previous_row: list[str] = position.get("first_row") or []
    row = watermark.queries.fetch_first_row()
    if not row or not all(re.fullmatch(r"-?\d+", str(value)) for value in row[:2]):
        return previous_row
    maximum, *cells = row
    first_row = [str(cells[0]), sha256(repr(cells).encode()).hexdigest()[:16]]
    has_new_first_row = previous_row and first_row != previous_row and int(first_row[0]) <= int(previous_row[0])
    if has_new_first_row and int(maximum) < parse_number(position["watermark"]):
        raise StepError(
            f"The highest {watermark.column.name} is {maximum}, below the watermark {position['watermark']}, and the "
            f"table's first row has changed, so its ids seem to have restarted. Reset the watermark "
            f"{watermark.store.name} to load these rows, or set it to {int(maximum) + 1} if they were loaded."
        )
    return first_row


def build_row_limit_error(row_limit: int) -> StepError:
    return StepError(
        f"`query` is limited to {row_limit:,} rows, which were all read before. The watermark applies to the query's "
        "result, so later rows would never be read. Remove the LIMIT."
    )
